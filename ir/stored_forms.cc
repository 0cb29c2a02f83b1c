#include "frit/ir/stored_forms.h"

#include <cstring>

#include "frit/ir/error.h"

namespace frit {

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
