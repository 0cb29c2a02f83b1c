#pragma once

#include <functional>
#include <memory>
#include <source_location>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "frit/frontend/program.h"

namespace frit::frontend {

// The results of an op that has several. Indexing past the end, or after an error, gives a null
// value.
class Results {
 public:
  Results() = default;
  explicit Results(Values values) : values_(std::move(values)) {}

  Value operator[](size_t index) const { return index < values_.size() ? values_[index] : Value(); }
  const Values& all() const { return values_; }

 private:
  Values values_;
};

// Makes a Program, one op at a time, with PyTorch's broadcasting and type promotion:
//
//   Builder b;
//   Value x = b.Input("x", {DType::kF32, {8, 64}});
//   Value y = b.Relu(b.Linear(x, b.Parameter("weight", weight)));
//   absl::StatusOr<Program> program = b.Build({b.Name(y, "y")});
//
// Nothing throws. The first error is kept for `Build` to return, and every call from then on gives
// null values, which may be passed to the builder but have no type to ask for. Each op records its
// caller's file and line. Values last as long as their builder.
class Builder {
 public:
  using Caller = std::source_location;

  Builder();
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  ~Builder();

  // A size that may differ from call to call: b.Input("x", {DType::kF32, {b.Symbol({"n", 8}),
  // 64}}).
  Size Symbol(frit::Symbol symbol, Caller caller = Caller::current());
  Value Input(std::string name, TensorType type, Caller caller = Caller::current());
  // A template, so that a list of plain integers in braces means the function above.
  template <typename = void>
  Value Input(std::string name, SymbolicType type, Caller caller = Caller::current()) {
    return SymbolicInput(std::move(name), std::move(type), caller);
  }
  Value Constant(Tensor value, Caller caller = Caller::current());
  // A weight, which `Program::ReplaceWeights` knows by this name.
  Value Parameter(std::string name, Tensor value, bool trainable = true,
                  Caller caller = Caller::current());
  // Lets `value` be fetched by this name, and returns it.
  Value Name(Value value, std::string name, Caller caller = Caller::current());

  // Any op of one result: Call("aten.cumsum.default", {{"self", x}, {"dim", 0}}).
  Value Call(std::string_view op_name, NamedArguments arguments, Caller caller = Caller::current());
  // Any op, whatever its number of results.
  Results CallTuple(std::string_view op_name, NamedArguments arguments,
                    Caller caller = Caller::current());

  // An `Argument` here is a value or a number.
  Value Add(const Argument& x, const Argument& y, Caller caller = Caller::current());
  Value Sub(const Argument& x, const Argument& y, Caller caller = Caller::current());
  Value Mul(const Argument& x, const Argument& y, Caller caller = Caller::current());
  Value Div(const Argument& x, const Argument& y, Caller caller = Caller::current());
  Value Less(const Argument& x, const Argument& y, Caller caller = Caller::current());
  Value Where(Value condition, const Argument& x, const Argument& y,
              Caller caller = Caller::current());
  Value Relu(Value x, Caller caller = Caller::current());
  Value Cast(Value x, DType dtype, Caller caller = Caller::current());
  // One size may be -1.
  Value Reshape(Value x, const Sizes& shape, Caller caller = Caller::current());
  Value Permute(Value x, Ints axes, Caller caller = Caller::current());
  // An empty `axes` means all of them.
  Value Sum(Value x, Ints axes = {}, bool keep_dims = false, Caller caller = Caller::current());
  Value Softmax(Value x, int64_t axis, Caller caller = Caller::current());
  Value Matmul(Value x, Value y, Caller caller = Caller::current());
  Value Linear(Value x, Value weight, Value bias = {}, Caller caller = Caller::current());
  Value Conv2d(Value x, Value weight, Value bias = {}, Ints stride = {1, 1}, Ints padding = {0, 0},
               Caller caller = Caller::current());

  // Each function is called once, to build its block. It may use any value of an enclosing block,
  // but its own values leave only as its results. A condition is a bool tensor of one element.
  Results If(Value condition, const std::function<Values()>& if_true,
             const std::function<Values()>& if_false, Caller caller = Caller::current());
  // While `condition` holds of the carried values, `body` gives the next. Returns the last.
  Results Loop(const Values& initial, const std::function<Value(const Values&)>& condition,
               const std::function<Values(const Values&)>& body, Caller caller = Caller::current());

  // The first error so far.
  const absl::Status& status() const { return status_; }
  // The program so far. An output takes its value's name, or "output_N" if that is absent or taken.
  absl::StatusOr<Program> Build(const Values& outputs);

 private:
  struct Nest;

  Results Attempt(const Caller& caller, const std::function<Values()>& step);
  Value SymbolicInput(std::string name, SymbolicType type, const Caller& caller);
  Value Reach(Value value);
  Values Reach(Values values);
  void FillBlock(Nest& nest, const std::function<Values()>& build);

  std::unique_ptr<Module> module_;
  // The `If` and `Loop` calls in progress, outermost first.
  std::vector<Nest*> nests_;
  absl::Status status_;
};

}  // namespace frit::frontend
