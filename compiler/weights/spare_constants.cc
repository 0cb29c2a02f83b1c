#include "frit/compiler/weights/spare_constants.h"

#include <algorithm>
#include <map>

#include "absl/container/flat_hash_set.h"
#include "frit/hlir/builtin_apis.h"
#include "frit/ir/primitives/views.h"

namespace frit::compiler {
namespace {

enum class Readers : uint8_t { kNone, kLibraries, kOthers };

// A generated kernel may have a constant's elements built in, without reading them in a run. An op
// whose results are empty has no kernel, and so reads nothing.
Readers ReadersOf(Value value, const absl::flat_hash_set<const Op*>& in_kernels) {
  Readers readers = Readers::kNone;
  for (const Op* user : value.users()) {
    Readers own = Readers::kOthers;
    if (user->api() == hlir::kViewApi) {
      own = ReadersOf(user->result(), in_kernels);
    } else if (in_kernels.contains(user)) {
      own = user->is_custom_call() ? Readers::kLibraries : Readers::kOthers;
    } else if (!user->results().empty() && user->blocks().empty() &&
               std::ranges::all_of(user->results(), &Value::is_empty)) {
      own = Readers::kNone;
    }
    readers = std::max(readers, own);
  }
  return readers;
}

bool HasEveryElement(const hlir::Packing& packing, const Tensor& constant) {
  int64_t count = 1;
  for (const hlir::Packing::Axis& axis : packing.axes)
    count *= axis.source_stride > 0 ? axis.size : 1;
  return count == constant.num_elements();
}

// Another shape may need parts of a constant that the kernels for the hints left out.
bool CanUnpack(const PackedCopies& copies, const Tensor& constant, bool for_other_shapes) {
  const auto is_transformed = [](const auto& copy) { return !copy.first.transform.empty(); };
  const auto is_enough = [&](const auto& copy) {
    return !for_other_shapes || HasEveryElement(copy.first, constant);
  };
  return std::ranges::none_of(copies, is_transformed) && std::ranges::any_of(copies, is_enough);
}

}  // namespace

std::set<ConstantKey> ConstantsToKeep(const BuiltGraph& built, const ArtifactStore& store) {
  std::set<ConstantKey> kept;
  for (const Tensor& constant : ConstantsRead(built.plan())) kept.insert(KeyOf(constant));
  absl::flat_hash_set<const Op*> in_kernels;
  for (const auto& [first_op, kernel] : built.kernels()) {
    in_kernels.insert(kernel.group.ops.begin(), kernel.group.ops.end());
  }
  const bool is_symbolic = built.module().has_symbols();
  for (const Op* op : built.module().body().AllOps()) {
    if (!op->Is(kConstant)) {
      for (const Argument& argument : op->arguments()) {
        if (argument.Is<Tensor>()) kept.insert(KeyOf(argument.tensor()));
      }
      continue;
    }
    const Tensor& data = DataOf(*op);
    const Readers readers = ReadersOf(op->result(), in_kernels);
    if (readers == Readers::kOthers ||
        (readers == Readers::kLibraries && !CanUnpack(store.CopiesOf(data), data, is_symbolic))) {
      kept.insert(KeyOf(data));
    }
  }
  return kept;
}

void HollowSpareConstants(Module& module, const BuiltGraph& built, ArtifactStore& store) {
  const std::set<ConstantKey> kept = ConstantsToKeep(built, store);
  // Each original is held to the end, so that no hollow one takes its address.
  std::map<ConstantKey, std::pair<Tensor, Tensor>> replaced;
  for (Op* op : module.body().AllOps()) {
    if (!op->Is(kConstant) || kept.contains(KeyOf(DataOf(*op)))) continue;
    auto& [original, hollow] = replaced[KeyOf(DataOf(*op))];
    if (!original) {
      original = DataOf(*op);
      hollow = store.AddHollow(original.type(), store.CopiesOf(original));
      store.Forget(original);
    }
    op->SetArgument("value", Tensor(DataOf(*op).type(), hollow.data(), hollow.storage()));
  }
}

}  // namespace frit::compiler
