#include "frit/tests/fuzz/recipe.h"

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "frit/ir/error.h"
#include "frit/ir/reference/evaluate.h"
#include "frit/ir/sizes/internals.h"

namespace frit::fuzz {
namespace {

constexpr int64_t kMaxInputElements = 100000;

Sizes AddSymbols(Module& module, const Ints& hints) {
  Sizes symbols;
  for (int64_t hint : hints) {
    symbols.push_back(module.symbols().Add({.name = {"abc"[symbols.size()]}, .hint = hint}));
  }
  return symbols;
}

// Makes a module's ops again in another, which infers their types afresh.
class Remaker {
 public:
  explicit Remaker(const Module& from) : from_(from) {}
  virtual ~Remaker() = default;

 protected:
  // `around` has the values of the new module that the op reads.
  virtual Argument Translated(const Schema::Parameter& parameter, const Argument& argument,
                              const Values& around) = 0;
  // Gives a value that has no copy yet.
  virtual Value Supply(Value value, const Values& around) = 0;
  virtual bool Postpones(const Op&) const { return false; }

  void Remake(const Op& op) {
    const Values operands = Copied(op.operands(), {});
    std::vector<Block*> blocks;
    for (const Block* block : op.blocks()) blocks.push_back(&Remade(*block, operands));
    Arguments arguments;
    for (const Schema::Parameter& parameter : op.def().schema.parameters()) {
      const Argument& argument = op[parameter.name];
      arguments.push_back(argument.Is<Value>()    ? Argument(copies_.at(argument.value()))
                          : argument.Is<Values>() ? Argument(Copied(argument.values(), {}))
                                                  : Translated(parameter, argument, operands));
    }
    const Op& copy = to_->Create(op.def(), std::move(arguments), std::move(blocks));
    Require(copy.results().size() == op.results().size(), op.name(), " has other results");
    for (Value result : op.results()) copies_[result] = copy.result(result.index());
  }

  std::unique_ptr<Module> Finish() {
    to_->SetOutputs(Copied(from_.body().results(), {}), from_.output_names());
    return std::move(to_);
  }

  const Module& from_;
  std::unique_ptr<Module> to_ = std::make_unique<Module>();
  absl::flat_hash_map<Value, Value> copies_;

 private:
  Values Copied(Values values, Values around) {
    for (Value value : values) {
      if (copies_.contains(value)) around.push_back(copies_.at(value));
    }
    for (Value& value : values) {
      if (!value) continue;
      if (!copies_.contains(value)) copies_[value] = around.emplace_back(Supply(value, around));
      value = copies_.at(value);
    }
    return values;
  }

  // A block takes the last of its op's operands.
  Block& Remade(const Block& block, const Values& operands) {
    Block& copy = to_->NewBlock();
    auto operand = operands.end() - std::ssize(block.inputs());
    for (Value input : block.inputs()) copies_[input] = copy.AddInput(operand++->symbolic_type());
    const InsertionScope scope(copy);
    for (const Op* op : block.ops()) {
      if (!Postpones(*op)) Remake(*op);
    }
    copy.SetResults(Copied(block.results(), copy.inputs()));
    return copy;
  }
};

class Substituter : public Remaker {
 public:
  using Remaker::Remaker;

  frontend::Program Run(const Ints& values, bool keeps_symbols) && {
    values_ = keeps_symbols ? AddSymbols(*to_, values) : Sizes(values);
    for (Value input : from_.body().inputs()) {
      SymbolicType type = input.symbolic_type();
      for (Size& size : type.shape)
        size = SymbolsInternals::Substitute(from_.symbols(), size, values_);
      copies_[input] = to_->body().AddInput(std::move(type), input.name());
    }
    for (const Op* op : from_.body().ops()) Remake(*op);
    return frontend::Program(Finish());
  }

 private:
  Argument Translated(const Schema::Parameter&, const Argument& argument, const Values&) override {
    return argument.WithSizes([&](const Size& size) {
      return SymbolsInternals::Substitute(from_.symbols(), size, values_);
    });
  }

  Value Supply(Value value, const Values&) override { Fail(value, " has no copy"); }

  Sizes values_;
};

// Turns marked sizes into symbols. A value with no operands is made when an op first reads it, so
// that it can take the sizes of the op's other operands.
class Lifter : public Remaker {
 public:
  Lifter(const Module& from, const absl::flat_hash_map<Value, Tensor>& tensors,
         const absl::flat_hash_set<const Op*>& left_out)
      : Remaker(from), tensors_(tensors), left_out_(left_out) {
    symbols_ = AddSymbols(*to_, {std::begin(kMarkedSizes), std::end(kMarkedSizes)});
    AddInput({DType::kBool, symbols_}, Tensor::Full({DType::kBool, {1}}, false));
  }

  // The first op that cannot be made, or that confines the sizes and may not. Null if none does.
  const Op* Run(const absl::flat_hash_set<const Op*>& may_confine) {
    for (const Op* op : from_.body().ops()) {
      if (Postpones(*op) || left_out_.contains(op)) continue;
      const int64_t before = CountEqualities();
      if (!Guard([&] { Remake(*op); }).ok()) return op;
      if (CountEqualities() > before && !may_confine.contains(op)) return op;
    }
    return nullptr;
  }

  using Remaker::Finish;
  Tensors sources;

 private:
  int64_t CountEqualities() const {
    return std::ranges::count(to_->symbols().guards(), SizeGuard::kEqual, &SizeGuard::relation);
  }

  bool Postpones(const Op& op) const override {
    return op.Is(kConstant) || op.Is(kParameter) || op.Is(kFillConstant);
  }

  Size WithSymbolsForMarks(int64_t number) const {
    Size product = 1;
    for (const Size& symbol : symbols_) {
      for (; number != 0 && std::abs(number) < 1 << 20 && number % symbol.hint() == 0;
           number /= symbol.hint()) {
        product *= symbol;
      }
    }
    return product * number;
  }

  // Prefers the size that is as far from the end of a shape, as broadcasting would.
  Size Lifted(int64_t number, int64_t from_end, const Values& around) const {
    for (Value value : around) {
      if (from_end <= value.rank() && value.dim(-from_end).hint() == number)
        return value.dim(-from_end);
    }
    for (Value value : around) {
      const auto found = std::ranges::find(value.sizes(), number, &Size::hint);
      if (found != value.sizes().end()) return *found;
    }
    return WithSymbolsForMarks(number);
  }

  Sizes Lifted(const Shape& shape, const Values& around) const {
    Sizes sizes;
    for (int64_t size : shape)
      sizes.push_back(Lifted(size, std::ssize(shape) - std::ssize(sizes), around));
    return sizes;
  }

  Argument Translated(const Schema::Parameter& parameter, const Argument& argument,
                      const Values& around) override {
    const std::string& name = parameter.name;
    if (argument.Is<Ints>() && name != "kernel_size" &&
        (absl::StrContains(name, "size") || absl::StrContains(name, "shape"))) {
      return Lifted(argument.ints(), around);
    }
    const bool is_integer = argument.Is<Scalar>() && argument.scalar().dtype() == DType::kI64;
    if (!is_integer || name == "stream" || argument.integer() < kMarkedSizes[0]) return argument;
    return Lifted(argument.integer(), 1, around);
  }

  Value AddInput(SymbolicType type, Tensor source) {
    sources.push_back(std::move(source));
    return to_->body().AddInput(std::move(type), absl::StrCat("x", sources.size() - 1));
  }

  Value Supply(Value value, const Values& around) override {
    const Sizes sizes = Lifted(value.shape(), around);
    const Op* op = value.producer();
    if (const Op* fill = value.ProducerIf(kFillConstant)) {
      return Fill(*to_, sizes, (*fill)["value"].scalar(), value.dtype());
    }
    if (op != nullptr && Postpones(*op) && sizes.is_static())
      return to_->CreateCopy(*op, {}).result();
    if (&value.block() == &from_.body())
      return AddInput({value.dtype(), sizes}, tensors_.at(value));
    // A nested block can have no more inputs.
    return Fill(*to_, sizes, value.is_empty() ? 0 : (*op)["value"].tensor().Get(0), value.dtype());
  }

  const absl::flat_hash_map<Value, Tensor>& tensors_;
  const absl::flat_hash_set<const Op*>& left_out_;
  Sizes symbols_;
};

// Empty if the program fails.
absl::flat_hash_map<Value, Tensor> TensorsOf(const Sample& sample) {
  absl::flat_hash_map<Value, Tensor> tensors;
  const Module& module = sample.program.module();
  // A mask that was tried as an index has left its symbol.
  if (module.has_symbols()) return tensors;
  for (Value input : module.body().inputs()) tensors[input] = sample.inputs[input.index()];
  EvaluationState state{.observer = [&](const Op& op, const Tensors& results) {
    for (Value result : op.results()) tensors[result] = results[result.index()];
  }};
  if (!Guard([&] { return Evaluate(module, sample.inputs, state); }).ok()) tensors.clear();
  return tensors;
}

}  // namespace

Recipe::Recipe(uint64_t seed, bool is_smooth) {
  Sample marked;
  absl::flat_hash_map<Value, Tensor> tensors;
  for (uint64_t retry = 0; tensors.empty(); ++retry) {
    marked = Generate(seed + (retry << 48), {.is_smooth = is_smooth, .marks_sizes = true});
    tensors = TensorsOf(marked);
  }
  Dice dice(seed);
  absl::flat_hash_set<const Op*> may_confine;
  for (const Op* op : marked.program.module().body().ops()) {
    if (dice.OneIn(10)) may_confine.insert(op);
  }
  // A guard cannot be taken back, so each op that is left out means a new start.
  for (absl::flat_hash_set<const Op*> left_out; module_ == nullptr;) {
    Lifter lifter(marked.program.module(), tensors, left_out);
    if (const Op* op = lifter.Run(may_confine)) {
      left_out.insert(op);
      ops_left_out_.emplace_back(op->name());
    } else {
      module_ = lifter.Finish();
      sources_ = std::move(lifter.sources);
    }
  }
}

frontend::Program Recipe::WithSymbols(const Ints& hints) const {
  return Substituter(*module_).Run(hints, /*keeps_symbols=*/true);
}

frontend::Program Recipe::WithPlainSizes(const Ints& values) const {
  return Substituter(*module_).Run(values, /*keeps_symbols=*/false);
}

Tensors Recipe::InputsFor(const Ints& values, Dice& dice) const {
  const SizeValues value_of(values);
  const int64_t shortest = std::max<int64_t>(std::ranges::min(values), 1);
  Tensors inputs;
  for (Value input : module_->body().inputs()) {
    const TensorType type = value_of(input.symbolic_type());
    Require(type.num_elements() <= kMaxInputElements, "too large");
    const Tensor& source = sources_[input.index()];
    const int64_t count = source.num_elements();
    const bool may_index = type.dtype == DType::kI64 &&
                           std::ranges::all_of(source.ToInts(), [](int64_t x) { return x >= 0; });
    Tensor& tensor = inputs.emplace_back(type);
    for (int64_t index = 0; index < type.num_elements(); ++index) {
      const Scalar element =
          count == 0 ? 0 : source.Get(type == source.type() ? index : dice.Below(count));
      tensor.Set(index, may_index ? element.AsInt() % shortest : element);
    }
  }
  return inputs;
}

}  // namespace frit::fuzz
