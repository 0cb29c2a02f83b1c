#include "frit/frontend/import/onnx/tensors.h"

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "absl/strings/numbers.h"
#include "frit/frontend/import/onnx/node.h"
#include "frit/ir/io/file_copy.h"

namespace frit::onnx_import {
namespace {

namespace fs = std::filesystem;

// As it is stored.
TensorType TypeOf(const onnx::TensorProto& proto) {
  const Shape shape(proto.dims().begin(), proto.dims().end());
  CheckShape(shape);
  if (HasFourBits(proto)) return {DType::kU8, {CeilDiv(NumElements(shape), 2)}};
  return {DTypeOfCode(proto.data_type()), shape};
}

Tensor FromRawData(const TensorType& type, std::shared_ptr<std::string> bytes) {
  Require(std::ssize(*bytes) == type.num_bytes(), type, " takes ", type.num_bytes(), " bytes, not ",
          bytes->size());
  if (type.dtype == DType::kBool) {
    for (char& byte : *bytes) byte = static_cast<char>(byte != 0);
  }
  return Tensor(type, bytes->data(), bytes);
}

template <typename List>
Tensor FromList(const TensorType& type, const List& list) {
  Require(list.size() == type.num_elements(), type, " takes ", type.num_elements(),
          " elements, not ", list.size());
  // ONNX stores a narrow element, or the bits of a half, in the low bytes of a wider entry.
  const int64_t width = ByteWidth(type.dtype);
  const auto bytes = std::make_shared<std::string>(type.num_bytes(), '\0');
  for (int index = 0; index < list.size(); ++index) {
    std::memcpy(bytes->data() + index * width, &list[index], width);
  }
  return FromRawData(type, bytes);
}

bool IsWithin(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

std::string PathBeside(const fs::path& model, const std::string& location) {
  const fs::path relative = fs::path(location).lexically_normal();
  const fs::path folder = fs::weakly_canonical(fs::absolute(model).parent_path());
  const bool is_below = !relative.empty() && relative.is_relative() && *relative.begin() != ".." &&
                        location.find('\0') == std::string::npos;
  // In a model hub's cache, the model and its data are both links into another folder.
  const fs::path target = is_below ? fs::weakly_canonical(folder / relative) : fs::path();
  Require(is_below && (IsWithin(target, folder) ||
                       IsWithin(target, fs::weakly_canonical(model).parent_path())),
          "its external data, '", location, "', is outside the model's folder");
  return folder / relative;
}

}  // namespace

const FileCopy& TensorReader::OpenBeside(const std::string& location) {
  return model_.copy().Companion(location, [&] { return PathBeside(model_.path(), location); });
}

void TensorReader::OpenExternalData(const google::protobuf::Message& message) {
  if (const auto* tensor = dynamic_cast<const onnx::TensorProto*>(&message)) {
    for (const onnx::StringStringEntryProto& entry : tensor->external_data()) {
      if (entry.key() == "location" && tensor->data_location() == onnx::TensorProto::EXTERNAL) {
        OpenBeside(entry.value());
      }
    }
    return;
  }
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const google::protobuf::FieldDescriptor* field : fields) {
    if (field->message_type() == nullptr) continue;
    if (!field->is_repeated()) {
      OpenExternalData(reflection.GetMessage(message, field));
      continue;
    }
    for (int index = 0; index < reflection.FieldSize(message, field); ++index) {
      OpenExternalData(reflection.GetRepeatedMessage(message, field, index));
    }
  }
}

Tensor TensorReader::ReadExternal(const onnx::TensorProto& proto, const TensorType& type) {
  std::string location;
  int64_t offset = 0;
  int64_t length = type.num_bytes();
  for (const onnx::StringStringEntryProto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() != "offset" && entry.key() != "length") continue;
    int64_t& number = entry.key() == "offset" ? offset : length;
    Require(absl::SimpleAtoi(entry.value(), &number) && number >= 0, "its external data's ",
            entry.key(), " is '", entry.value(), "'");
  }
  const FileCopy& file = OpenBeside(location);
  Require(length <= std::ssize(file.contents()) - offset, file.path(), " is truncated: it has ",
          file.contents().size(), " bytes, and the tensor is ", length, " from byte ", offset);
  return file.TensorAt(file.contents().substr(offset, length), type);
}

bool HasFourBits(const onnx::TensorProto& proto) {
  return ByteOfFourBits(proto.data_type()).has_value();
}

Tensor TensorReader::Read(const onnx::TensorProto& proto) {
  const Tensor stored = ReadStored(proto);
  const std::optional<DType> byte = ByteOfFourBits(proto.data_type());
  if (!byte) return stored;
  Tensor unpacked({*byte, Shape(proto.dims().begin(), proto.dims().end())});
  const int sign = IsSigned(*byte) ? 8 : 0;
  const auto* const from = stored.data<uint8_t>();
  auto* const to = unpacked.data<uint8_t>();
  for (int64_t index = 0, count = unpacked.num_elements(); index < count; ++index) {
    to[index] = (((from[index / 2] >> index % 2 * 4) & 15) ^ sign) - sign;
  }
  return unpacked;
}

Tensor TensorReader::ReadStored(const onnx::TensorProto& proto) try {
  const TensorType type = TypeOf(proto);
  if (proto.data_location() == onnx::TensorProto::EXTERNAL) return ReadExternal(proto, type);
  if (proto.has_raw_data())
    return FromRawData(type, std::make_shared<std::string>(proto.raw_data()));
  if (type.dtype == DType::kF32) return FromList(type, proto.float_data());
  if (type.dtype == DType::kF64) return FromList(type, proto.double_data());
  return type.dtype == DType::kI64 ? FromList(type, proto.int64_data())
                                   : FromList(type, proto.int32_data());
} catch (const Error& error) {
  throw error.Within(absl::StrCat("tensor '", proto.name(), "'"));
}

Tensor TensorReader::Read(const onnx::SparseTensorProto& proto) {
  if (HasFourBits(proto.values())) Unsupported("a sparse tensor of four bits is not supported");
  const Tensor values = Read(proto.values());
  const Ints indices = Read(proto.indices()).ToInts();
  const Shape shape(proto.dims().begin(), proto.dims().end());
  CheckShape(shape);
  const int64_t count = values.num_elements();
  // An index is a row-major position, or else one number for each axis.
  const Shape sizes = std::ssize(indices) == count ? Shape{NumElements(shape)} : shape;
  Require(std::ssize(indices) == count * std::ssize(sizes), "a sparse tensor has ", count,
          " values and ", indices.size(), " indices");
  Tensor dense = Tensor::Full({values.dtype(), shape}, 0);
  auto index = indices.begin();
  for (int64_t entry = 0; entry < count; ++entry) {
    int64_t position = 0;
    for (int64_t size : sizes) {
      Require(*index >= 0 && *index < size, "a sparse tensor's index is out of range");
      position = position * size + *index++;
    }
    dense.Set(position, values.Get(entry));
  }
  return dense;
}

int DTypeCode(DType dtype) {
  // In the order of DType.
  using Proto = onnx::TensorProto;
  constexpr int kCodes[] = {Proto::BOOL,  Proto::UINT8, Proto::INT8,    Proto::INT16,
                            Proto::INT32, Proto::INT64, Proto::FLOAT16, Proto::BFLOAT16,
                            Proto::FLOAT, Proto::DOUBLE};
  return kCodes[static_cast<int>(dtype)];
}

}  // namespace frit::onnx_import
