#include "frit/frontend/import/pt2/weights.h"

#include <algorithm>
#include <cstdlib>

#include "frit/frontend/import/pt2/layout.h"

namespace frit::pt2 {
namespace {

// One past the last element that the tensor reaches. It computes in floats, because a damaged
// file's sizes may overflow an integer.
double EndOf(const StoredTensor& tensor) {
  if (tensor.type.num_elements() == 0) return 0;
  auto end = static_cast<double>(tensor.layout.offset) + 1;
  for (int64_t axis = 0; axis < tensor.type.rank(); ++axis) {
    end += static_cast<double>(tensor.layout.strides[axis]) *
           static_cast<double>(tensor.type.shape[axis] - 1);
  }
  return end;
}

bool IsZeroAt(const Tensor& tensor, int64_t position) {
  const int64_t width = ByteWidth(tensor.dtype());
  return std::count(tensor.data() + position * width, tensor.data() + (position + 1) * width,
                    std::byte{0}) == width;
}

// One zero that is expanded stands in for a weight which the caller will replace. Pages from calloc
// take neither time nor memory until they are touched.
Tensor Zeros(const TensorType& type) {
  const std::shared_ptr<void> zeros(std::calloc(type.num_bytes(), 1), std::free);
  if (zeros == nullptr)
    Throw(absl::StatusCode::kResourceExhausted, absl::StrCat("out of memory for ", type));
  return Tensor(type, zeros.get(), zeros);
}

StoredTensor Describe(std::string_view folder, const Json& payload) {
  if (AsBool(Field(payload, "use_pickle"))) {
    Unsupported(
        "it is pickled, and pickles are never loaded: replace tensor subclasses and custom ",
        "objects with plain tensors, and export again, or give the ExportedProgram to "
        "frit.compile");
  }
  const Json& metadata = Field(payload, "tensor_meta");
  const auto [type, layout, is_known] = SymbolTable().EvaluateTensor(metadata);
  return {absl::StrCat(folder, AsString(Field(payload, "path_name"))),
          type.Pin(),
          {layout.strides.Pin(), layout.offset.Pin()},
          AsBool(Field(metadata, "requires_grad"))};
}

}  // namespace

std::string StoredTensor::Identity() const {
  return absl::StrCat(entry, " ", type, ToString(layout.strides), layout.offset);
}

bool StoredTensor::MayOverlap(const StoredTensor& other) const {
  const auto starts_before_end = [](const StoredTensor& a, const StoredTensor& b) {
    return static_cast<double>(a.layout.offset) * ByteWidth(a.type.dtype) <
           EndOf(b) * ByteWidth(b.type.dtype);
  };
  return entry == other.entry && starts_before_end(*this, other) && starts_before_end(other, *this);
}

Tensor StoredTensor::Load(const Archive& archive) const {
  if (type.num_elements() == 0) return Tensor(type);
  const Tensor storage = archive.Map(entry, type.dtype);
  Require(storage.num_elements() > 0, entry,
          " is empty, as when the model was exported from the meta device");
  Require(EndOf(*this) <= static_cast<double>(storage.num_elements()), entry,
          " is too short: ", type, " reaches past its ", storage.num_elements(), " elements");
  if (std::ranges::count(layout.strides, 0) == type.rank() && IsZeroAt(storage, layout.offset))
    return Zeros(type);
  if (!IsRowMajor(type.shape, layout.strides)) {
    return storage.CopyOfView(type.shape, layout.strides, layout.offset);
  }
  return Tensor(type, storage.data() + layout.offset * ByteWidth(type.dtype), storage.storage());
}

std::map<std::string, StoredTensor, std::less<>> ListStoredTensors(const Archive& archive) {
  std::map<std::string, StoredTensor, std::less<>> tensors;
  for (const std::string_view kind : {"weights", "constants"}) {
    const std::string folder = absl::StrCat("data/", kind, "/");
    const std::string stem = folder + archive.model_name();
    Require(!archive.Has(stem + ".pt"),
            "this old archive holds pickled weights, which are never loaded: ", kExportAgain);
    const Json config = ReadJson(archive, absl::StrCat(stem, "_", kind, "_config.json"));
    for (const auto& [name, payload] : AsObject(Field(config, "config"))) {
      try {
        tensors[name] = Describe(folder, payload);
      } catch (const Error& error) {
        throw error.Within(absl::StrCat("weight '", name, "'"));
      }
    }
  }
  return tensors;
}

Json ReadJson(const Archive& archive, std::string_view name) {
  const std::string text = archive.Read(name);
  try {
    return ParseJson(text);
  } catch (const Error& error) {
    throw error.Within(name);
  }
}

}  // namespace frit::pt2
