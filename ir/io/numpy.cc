// A .npy file is the magic, two bytes of version, the header's size, the header as a Python dict,
// and the elements. A .npz file is a zip file of those.

#include "frit/ir/io/numpy.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "frit/ir/error.h"
#include "frit/ir/io/file_copy.h"
#include "frit/ir/io/zip_file.h"

namespace frit {
namespace {

// Such as "f4".
std::string CodeOf(DType dtype) {
  const char* kind = dtype == DType::kBool ? "b"
                     : IsFloat(dtype)      ? "f"
                     : IsSigned(dtype)     ? "i"
                                           : "u";
  return absl::StrCat(kind, ByteWidth(dtype));
}

DType DTypeOf(std::string_view code) {
  for (const DType dtype : kAllDTypes) {
    if (dtype != DType::kBF16 && code == CodeOf(dtype)) return dtype;
  }
  if (code.starts_with('O')) {
    Unsupported("it is an object array, which is a pickle and is never loaded: save numbers");
  }
  if (code == "V2") Unsupported("its dtype is 'V2', as NumPy saves bfloat16: use safetensors");
  Unsupported("the dtype '", code, "' is not supported");
}

// The header from the start of a key's value.
std::string_view ValueOf(std::string_view header, std::string_view key) {
  size_t place = header.find(absl::StrCat("'", key, "'"));
  if (place == std::string_view::npos) place = header.find(absl::StrCat("\"", key, "\""));
  Require(place != std::string_view::npos, "its header lacks '", key, "'");
  std::string_view rest = absl::StripLeadingAsciiWhitespace(header.substr(place + key.size() + 2));
  Require(absl::ConsumePrefix(&rest, ":"), "its header has no value for '", key, "'");
  return absl::StripLeadingAsciiWhitespace(rest);
}

std::string_view Enclosed(std::string_view value, char first, char last) {
  const size_t end = value.find(last, 1);
  Require(value.starts_with(first) && end != std::string_view::npos, "its header is malformed");
  return value.substr(1, end - 1);
}

struct Header {
  TensorType type;
  bool is_big_endian = false;
  bool is_column_major = false;
};

Header ParseHeader(std::string_view text) {
  Header header;
  std::string_view code = ValueOf(text, "descr");
  if (code.starts_with('[')) Unsupported("it is a structured array, which is not supported");
  const char quote = code.starts_with('"') ? '"' : '\'';
  code = Enclosed(code, quote, quote);
  header.is_big_endian = code.starts_with('>');
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  header.type.dtype = DTypeOf(code);

  const std::string_view order = ValueOf(text, "fortran_order");
  header.is_column_major = order.starts_with("True");
  Require(header.is_column_major || order.starts_with("False"), "its header is malformed");
  for (const std::string_view size :
       absl::StrSplit(Enclosed(ValueOf(text, "shape"), '(', ')'), ',', absl::SkipWhitespace())) {
    // Python 2 wrote an L after some integers.
    Require(absl::SimpleAtoi(absl::StripSuffix(size, "L"), &header.type.shape.emplace_back()),
            "its shape is malformed");
  }
  CheckShape(header.type.shape);
  return header;
}

std::string HeaderFor(const TensorType& type) {
  Require(type.dtype != DType::kBF16, "NumPy has no bf16");
  std::string text =
      absl::StrCat("{'descr': '", ByteWidth(type.dtype) == 1 ? "|" : "<", CodeOf(type.dtype),
                   "', 'fortran_order': False, 'shape': (", absl::StrJoin(type.shape, ", "),
                   type.rank() == 1 ? "," : "", "), }");
  constexpr int64_t kPrefixBytes = kNpyMagic.size() + 4;
  text.resize(RoundUp(kPrefixBytes + std::ssize(text) + 1, 64) - kPrefixBytes, ' ');
  text.back() = '\n';
  const char version_and_size[] = {1, 0, static_cast<char>(text.size()),
                                   static_cast<char>(text.size() >> 8)};
  return absl::StrCat(kNpyMagic, std::string_view(version_and_size, 4), text);
}

std::string_view BytesOf(const Tensor& tensor) {
  return {tensor.data<char>(), static_cast<size_t>(tensor.num_bytes())};
}

}  // namespace

Tensor ParseNpy(const Tensor& bytes) {
  std::string_view rest = BytesOf(bytes);
  Require(absl::ConsumePrefix(&rest, kNpyMagic), "not a .npy file");
  const auto take = [&](size_t count) {
    Require(count <= rest.size(), "it is truncated within its header");
    return std::exchange(rest, rest.substr(count)).substr(0, count);
  };
  const int version = static_cast<uint8_t>(take(2)[0]);
  if (version < 1 || version > 3)
    Unsupported("it is of version ", version, ", and Frit reads 1 to 3");
  uint32_t header_bytes = 0;
  const std::string_view size = take(version == 1 ? 2 : 4);
  std::memcpy(&header_bytes, size.data(), size.size());
  const auto [type, is_big_endian, is_column_major] = ParseHeader(take(header_bytes));
  Require(std::ssize(rest) == type.num_bytes(), type, " takes ", type.num_bytes(), " bytes, not ",
          rest.size(), std::ssize(rest) < type.num_bytes() ? ": it is truncated" : "");
  CheckElements(type.dtype, rest);

  const int64_t width = ByteWidth(type.dtype);
  Tensor tensor(type, const_cast<char*>(rest.data()), bytes.storage());
  if (is_big_endian || reinterpret_cast<uintptr_t>(rest.data()) % width != 0)
    tensor = tensor.Clone();
  for (int64_t offset = 0; is_big_endian && offset < type.num_bytes(); offset += width) {
    std::reverse(tensor.data() + offset, tensor.data() + offset + width);
  }
  if (!is_column_major) return tensor;
  Ints strides = RowMajorStrides({type.shape.rbegin(), type.shape.rend()});
  std::ranges::reverse(strides);
  return tensor.CopyOfView(type.shape, strides);
}

NamedTensors ParseNpz(const MappedFile& file) {
  const ZipFile zip(file);
  for (const std::string& name : zip.names()) {
    Require(!name.ends_with("data.pkl"),
            "this is a pickle from torch.save, which is never loaded: use safetensors");
    Require(name.ends_with(".npy"), "not a .npz file, since '", name, "' in it is no array");
  }
  NamedTensors tensors;
  for (int64_t entry = 0; entry < std::ssize(zip.names()); ++entry) {
    const std::string_view name = absl::StripSuffix(zip.names()[entry], ".npy");
    try {
      Require(tensors.emplace(name, ParseNpy(zip.Elements(entry, DType::kU8))).second,
              "it is there twice");
    } catch (const Error& error) {
      throw error.Within(absl::StrCat("array '", name, "'"));
    }
  }
  return tensors;
}

void WriteNpy(const std::string& path, const Tensor& tensor) {
  const std::string header = HeaderFor(tensor.type());
  OrThrow(WriteFileAtomically(path, std::vector<std::string_view>{header, BytesOf(tensor)}));
}

void WriteNpz(const std::string& path, const NamedTensors& tensors) {
  std::deque<std::string> headers;
  std::map<std::string, std::vector<std::string_view>> entries;
  for (const auto& [name, tensor] : tensors) {
    entries[name + ".npy"] = {headers.emplace_back(HeaderFor(tensor.type())), BytesOf(tensor)};
  }
  WriteZipFile(path, entries);
}

}  // namespace frit
