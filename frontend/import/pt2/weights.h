#pragma once

#include <map>
#include <string>
#include <string_view>

#include "frit/frontend/import/pt2/archive.h"
#include "frit/frontend/import/pt2/metadata.h"

namespace frit::pt2 {

// A parameter, buffer or constant, as a view of one entry of the archive.
struct StoredTensor {
  std::string entry;
  TensorType type;
  StridedView layout;
  bool requires_grad = false;

  // Equal for tied weights, which are the same view of the same entry.
  std::string Identity() const;
  // Whether the spans of storage that the two reach have anything in common.
  bool MayOverlap(const StoredTensor& other) const;
  // A view of the archive's memory if the tensor is dense and row-major there, and otherwise a
  // copy.
  Tensor Load(const Archive& archive) const;
};

// By their names in the model, such as "encoder.0.weight".
std::map<std::string, StoredTensor, std::less<>> ListStoredTensors(const Archive& archive);

Json ReadJson(const Archive& archive, std::string_view name);

}  // namespace frit::pt2
