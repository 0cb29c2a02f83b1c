#include "frit/ir/stored/stored_forms.h"

#include <cstring>

#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"

namespace frit {
namespace {

// In version 1, the backward pass of a training step is known by its place: it follows the check of
// the loss, which is the last op with effects apart from the assignments that end the step.
Op* FirstBackwardOpOfVersion1(const Module& module) {
  bool assigns = false;
  for (Op* op = module.body().return_op().previous(); op != nullptr; op = op->previous()) {
    if (!op->Is(kAssign) && op->HasWithin(kHasEffects)) return assigns ? op->next() : nullptr;
    assigns |= op->Is(kAssign);
  }
  return nullptr;
}

}  // namespace

int FormatVersionToStore(const Module& module) {
  if (module.has_symbols() && std::ranges::any_of(module.symbols().list(), &Symbol::is_from_data))
    return 4;
  const auto is_size_value = [](const Op* op) { return op->def().name() == kSizeValue; };
  if (module.has_symbols() || std::ranges::any_of(module.body().AllOps(), is_size_value)) return 3;
  const bool fits_version_1 =
      !module.body().FirstBackwardOp() && !FirstBackwardOpOfVersion1(module);
  return fits_version_1 ? 1 : 2;
}

void CheckFormatVersion(int version) {
  Require(version >= 1 && version <= kNewestFormatVersion, "this is format version ", version,
          ", and Frit reads 1 to ", kNewestFormatVersion);
}

void Migrate(Module& module, int version) {
  if (version > 1 || module.body().FirstBackwardOp() != nullptr) return;
  if (Op* first = FirstBackwardOpOfVersion1(module)) module.body().SetFirstBackwardOp(*first);
}

OpVersions OpVersionsToStore(const Module& module) {
  OpVersions versions = module.op_versions();
  for (const Op* op : module.body().AllOps()) {
    if (op->def().version != 0) versions.emplace(op->def().name(), op->def().version);
  }
  return versions;
}

void LoadOpVersions(OpVersions stored, Module& module) {
  for (const Op* op : module.body().AllOps()) {
    if (op->def().version != 0) stored.emplace(op->def().name(), 0);
  }
  module.op_versions() = std::move(stored);
}

Tensor TensorFromBytes(const TensorType& type, std::string_view bytes) {
  Require(std::ssize(bytes) == type.num_bytes(), type, " needs ", type.num_bytes(), " bytes, not ",
          bytes.size());
  Require(type.dtype != DType::kBool ||
              bytes.find_first_not_of(std::string_view("\0\1", 2)) == std::string_view::npos,
          "a bool must be the byte 0 or 1");
  Tensor tensor(type);
  std::memcpy(tensor.data(), bytes.data(), bytes.size());
  return tensor;
}

}  // namespace frit
