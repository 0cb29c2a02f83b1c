#include "frit/hlir/for_each_shape.h"

#include <algorithm>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "frit/hlir/builtin_apis.h"
#include "frit/ir/error.h"

namespace frit::hlir {
namespace {

bool IsView(const Op& op) { return op.api() == kViewApi || op.def().name() == kReshape; }

// Whether the ops that make the value tell a builder anything. Most are reshapes of other kernels'
// results, and copying those would be much of a bind's cost.
bool HasTellingProducer(Value value) {
  const Op* op = value.producer();
  if (op == nullptr) return false;
  if (!IsView(*op)) return IsData(*op);
  return op->def().name() != kReshape || HasTellingProducer(op->operand(0));
}

class PlainCopy {
 public:
  PlainCopy(const Group& group, const SizeValues& sizes)
      : sizes_(sizes), replace_([&sizes](const Size& size) { return sizes(size); }) {
    group_.inputs = CopiesOf(group.inputs);
    for (const Op* op : group.ops) group_.ops.push_back(&Copy(*op));
    group_.outputs = CopiesOf(group.outputs);
    module_.body().SetResults(group_.outputs);
  }

  const Group& group() const { return group_; }

  void RestoreOriginals(Values& values) const {
    for (Value& value : values) {
      const auto found = std::ranges::find(pairs_, value, &Pair::copy);
      Require(found != pairs_.end(), "a kernel uses a value that is not its group's");
      value = found->original;
    }
  }

 private:
  struct Pair {
    Value original;
    Value copy;
  };

  Values CopiesOf(Values values) {
    for (Value& value : values) value = CopyOf(value);
    return values;
  }

  Value CopyOf(Value value) {
    const auto found = std::ranges::find(pairs_, value, &Pair::original);
    if (found != pairs_.end()) return found->copy;
    if (HasTellingProducer(value)) return Copy(*value.producer()).result(value.index());
    pairs_.push_back({value, module_.body().AddInput(sizes_(value.symbolic_type()))});
    return pairs_.back().copy;
  }

  Op& Copy(const Op& op) {
    Op& copy = module_.CreateCopy(op, CopiesOf(op.operands()), replace_);
    copy.set_group(op.group());
    for (Value result : op.results()) pairs_.push_back({result, copy.result(result.index())});
    return copy;
  }

  const SizeValues& sizes_;
  const Module::SizeMap replace_;
  Module module_;
  Group group_;
  absl::InlinedVector<Pair, 16> pairs_;
};

}  // namespace

bool HasSymbolicSizes(const Group& group) {
  return !std::ranges::all_of(group.inputs, &Value::is_static) ||
         std::ranges::any_of(group.ops, [](const Op* op) {
           return !std::ranges::all_of(op->results(), &Value::is_static) ||
                  std::ranges::any_of(op->arguments(), &Argument::is_symbolic);
         });
}

BuiltKernel BuildAtSizes(const Group& group, const SizeValues& sizes, const GroupBuilder& build) {
  const PlainCopy copy(group, sizes);
  BuiltKernel built = build(copy.group());
  copy.RestoreOriginals(built.reads);
  copy.RestoreOriginals(built.writes);
  return built;
}

BuiltKernel BuildForEachShape(const Group& group, GroupBuilder build) {
  if (!HasSymbolicSizes(group)) return build(group);
  const SizeValues hints(group.ops[0]->module().symbols().hints());
  BuiltKernel built = BuildAtSizes(group, hints, build);
  built.for_sizes = [group, build = std::move(build)](const SizeValues& sizes) {
    return BuildAtSizes(group, sizes, build);
  };
  return built;
}

}  // namespace frit::hlir
