#include "frit/frontend/builder.h"

#include <algorithm>
#include <set>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_map.h"
#include "frit/ir/core/verifier.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"

namespace frit::frontend {
namespace {

Location LocationOf(const Builder::Caller& caller) {
  return Location(absl::StrCat(caller.file_name(), ":", caller.line()));
}

}  // namespace

// The two blocks of an `if` or a `loop`. Both take the same inputs.
struct Builder::Nest {
  explicit Nest(Module& module) : blocks{&module.NewBlock(), &module.NewBlock()} {}

  Block& open_block() const { return *blocks[num_filled]; }

  void AddInput(const SymbolicType& type) const {
    for (Block* block : blocks) block->AddInput(type);
  }

  // The open block's input that stands for a value of the enclosing block.
  Value Capture(Value outer) {
    const auto [position, is_new] = positions.emplace(outer, open_block().inputs().size());
    if (is_new) {
      captured.push_back(outer);
      AddInput(outer.symbolic_type());
    }
    return open_block().inputs()[position->second];
  }

  std::vector<Block*> blocks;
  int num_filled = 0;
  Values captured;
  absl::flat_hash_map<Value, size_t> positions;
};

Builder::Builder() : module_(std::make_unique<Module>()) {}

Builder::~Builder() = default;

Results Builder::Attempt(const Caller& caller, const std::function<Values()>& step) {
  if (!status_.ok()) return {};
  const Location location = LocationOf(caller);
  absl::StatusOr<Values> results = Guard([&] {
    const InsertionScope scope(nests_.empty() ? module_->body() : nests_.back()->open_block(),
                               location);
    return step();
  });
  if (status_.ok() && !results.ok()) {
    // An op's own errors have its location already.
    const std::string_view place = location.text();
    const bool has_place = results.status().message().find(place) != std::string_view::npos;
    status_ = has_place ? results.status() : Error(results.status()).Within(place).status();
  }
  return status_.ok() ? Results(*std::move(results)) : Results();
}

// The value as the open block sees it.
Value Builder::Reach(Value value) {
  if (!value) return value;
  auto nest = nests_.begin();
  if (&value.block() != &module_->body()) {
    nest =
        std::ranges::find_if(nests_, [&](Nest* n) { return &n->open_block() == &value.block(); });
    Require(nest != nests_.end(), "a value comes from another builder, or from a finished block");
    ++nest;
  }
  for (; nest != nests_.end(); ++nest) value = (*nest)->Capture(value);
  return value;
}

Values Builder::Reach(Values values) {
  for (Value& value : values) value = Reach(value);
  return values;
}

Size Builder::Symbol(frit::Symbol symbol, Caller caller) {
  Size size = symbol.hint;
  Attempt(caller, [&] {
    size = module_->symbols().Add(std::move(symbol));
    return Values();
  });
  return size;
}

Value Builder::Input(std::string name, TensorType type, Caller caller) {
  return SymbolicInput(std::move(name), type, caller);
}

Value Builder::SymbolicInput(std::string name, SymbolicType type, const Caller& caller) {
  return Attempt(caller, [&] {
    return Values{module_->body().AddInput(std::move(type), std::move(name))};
  })[0];
}

Value Builder::Constant(Tensor value, Caller caller) {
  return Call(kConstant, {{"value", std::move(value)}}, caller);
}

Value Builder::Parameter(std::string name, Tensor value, bool trainable, Caller caller) {
  return Attempt(caller, [&] {
    // A parameter lives in the body, wherever it is first needed.
    const InsertionScope scope(module_->body(), LocationOf(caller));
    const Value parameter = frit::Parameter(*module_, {name}, std::move(value), trainable);
    parameter.set_name(std::move(name));
    return Values{parameter};
  })[0];
}

Value Builder::Name(Value value, std::string name, Caller caller) {
  return Attempt(caller, [&] {
    Require(value && &value.module() == module_.get(), "only this builder's values can be named");
    // Renaming an input would change what callers must pass.
    const Value named = value.producer() == nullptr ? Identity(Reach(value)) : value;
    named.set_name(std::move(name));
    return Values{named};
  })[0];
}

Value Builder::Call(std::string_view op_name, NamedArguments arguments, Caller caller) {
  return Attempt(caller, [&] {
    Values results = CallTuple(op_name, std::move(arguments), caller).all();
    Require(results.size() == 1, op_name, " has ", results.size(), " results; use CallTuple");
    return results;
  })[0];
}

Results Builder::CallTuple(std::string_view op_name, NamedArguments arguments, Caller caller) {
  return Attempt(caller, [&] {
    for (auto& [name, argument] : arguments) {
      if (argument.Is<Value>()) argument = Reach(argument.value());
      if (argument.Is<Values>()) argument = Reach(argument.values());
    }
    return module_->CreateByName(op_name, std::move(arguments)).results();
  });
}

Value Builder::Add(const Argument& x, const Argument& y, Caller caller) {
  return Call("aten.add.Tensor", {{"self", x}, {"other", y}}, caller);
}

Value Builder::Sub(const Argument& x, const Argument& y, Caller caller) {
  return Call("aten.sub.Tensor", {{"self", x}, {"other", y}}, caller);
}

Value Builder::Mul(const Argument& x, const Argument& y, Caller caller) {
  return Call("aten.mul.Tensor", {{"self", x}, {"other", y}}, caller);
}

Value Builder::Div(const Argument& x, const Argument& y, Caller caller) {
  return Call("aten.div.Tensor", {{"self", x}, {"other", y}}, caller);
}

Value Builder::Less(const Argument& x, const Argument& y, Caller caller) {
  return Call("aten.lt.Tensor", {{"self", x}, {"other", y}}, caller);
}

Value Builder::Where(Value condition, const Argument& x, const Argument& y, Caller caller) {
  return Call("aten.where.self", {{"condition", condition}, {"self", x}, {"other", y}}, caller);
}

Value Builder::Relu(Value x, Caller caller) {
  return Call("aten.relu.default", {{"self", x}}, caller);
}

Value Builder::Cast(Value x, DType dtype, Caller caller) {
  return Call("aten.to.dtype", {{"self", x}, {"dtype", dtype}}, caller);
}

Value Builder::Reshape(Value x, const Sizes& shape, Caller caller) {
  return Call("aten.reshape.default", {{"self", x}, {"shape", shape}}, caller);
}

Value Builder::Permute(Value x, Ints axes, Caller caller) {
  return Call("aten.permute.default", {{"self", x}, {"dims", std::move(axes)}}, caller);
}

Value Builder::Sum(Value x, Ints axes, bool keep_dims, Caller caller) {
  return Call("aten.sum.dim_IntList",
              {{"self", x}, {"dim", std::move(axes)}, {"keepdim", keep_dims}}, caller);
}

Value Builder::Softmax(Value x, int64_t axis, Caller caller) {
  return Call("aten.softmax.int", {{"self", x}, {"dim", axis}}, caller);
}

Value Builder::Matmul(Value x, Value y, Caller caller) {
  return Call("aten.matmul.default", {{"self", x}, {"other", y}}, caller);
}

Value Builder::Linear(Value x, Value weight, Value bias, Caller caller) {
  return Call("aten.linear.default", {{"input", x}, {"weight", weight}, {"bias", bias}}, caller);
}

Value Builder::Conv2d(Value x, Value weight, Value bias, Ints stride, Ints padding, Caller caller) {
  return Call("aten.conv2d.default",
              {{"input", x},
               {"weight", weight},
               {"bias", bias},
               {"stride", std::move(stride)},
               {"padding", std::move(padding)}},
              caller);
}

void Builder::FillBlock(Nest& nest, const std::function<Values()>& build) {
  Require(std::ssize(nests_) < kMaxBlockDepth, "blocks nest more than ", kMaxBlockDepth, " deep");
  nests_.push_back(&nest);
  const absl::Cleanup leave = [&] { nests_.pop_back(); };
  const Values results = build();
  OrThrow(status_);
  Require(std::ranges::count(results, Value()) == 0, "a block returns a null value");
  nest.open_block().SetResults(Reach(results));
  ++nest.num_filled;
}

Results Builder::If(Value condition, const std::function<Values()>& if_true,
                    const std::function<Values()>& if_false, Caller caller) {
  return Attempt(caller, [&] {
    Nest nest(*module_);
    FillBlock(nest, if_true);
    FillBlock(nest, if_false);
    return module_->Create(GetOp(kIf), {Reach(condition), nest.captured}, nest.blocks).results();
  });
}

Results Builder::Loop(const Values& initial, const std::function<Value(const Values&)>& condition,
                      const std::function<Values(const Values&)>& body, Caller caller) {
  return Attempt(caller, [&] {
    Nest nest(*module_);
    for (Value value : initial) {
      Require(static_cast<bool>(value), "a loop cannot carry a null value");
      nest.AddInput(value.symbolic_type());
    }
    // Copies, because capturing adds inputs.
    const Values tested = nest.blocks[0]->inputs();
    const Values carried = nest.blocks[1]->inputs();
    FillBlock(nest, [&] { return Values{condition(tested)}; });
    FillBlock(nest, [&] { return body(carried); });
    return module_->Create(GetOp(kLoop), {Reach(initial), nest.captured}, nest.blocks).results();
  });
}

absl::StatusOr<Program> Builder::Build(const Values& outputs) {
  if (!status_.ok()) return status_;
  return Guard([&] {
    Require(nests_.empty(), "a program cannot be built from inside a block");
    std::vector<OutputName> names;
    std::set<std::string> taken = {""};
    for (Value output : outputs) {
      Require(static_cast<bool>(output), "output ", names.size(), " is null");
      const bool keeps_name = taken.insert(output.name()).second;
      names.push_back({keeps_name ? output.name() : absl::StrCat("output_", names.size())});
    }
    module_->SetOutputs(Reach(outputs), std::move(names));
    OrThrow(Verify(*module_));
    return Program(module_->Clone());
  });
}

}  // namespace frit::frontend
