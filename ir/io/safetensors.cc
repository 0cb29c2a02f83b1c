// The format is the header's size as 8 little-endian bytes, the header in JSON, and the elements.

#include "frit/ir/io/safetensors.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/ascii.h"
#include "frit/ir/io/files.h"
#include "frit/ir/io/json.h"

namespace frit {
namespace {

// The format's own limit.
constexpr uint64_t kMaxHeaderBytes = 100'000'000;
constexpr std::string_view kMetadataKey = "__metadata__";

struct Entry {
  std::string_view name;
  int64_t begin;
  int64_t end;
};

Tensor ReadTensor(const MappedFile& file, std::string_view data, const Json& record, Entry& entry) {
  const std::string& dtype_name = AsString(Field(record, "dtype"));
  const std::optional<DType> dtype = ParseDType(absl::AsciiStrToLower(dtype_name));
  if (!dtype) Unsupported("the dtype ", dtype_name, " is not supported");
  const Ints range = AsInts(Field(record, "data_offsets"));
  Require(range.size() == 2 && range[0] >= 0 && range[0] <= range[1], "its data_offsets ",
          ToString(range), " are not a range");
  entry.begin = range[0];
  entry.end = range[1];
  Require(entry.end <= std::ssize(data), "the file is truncated: the tensor ends at byte ",
          entry.end, " of the data, but there are ", data.size());
  return file.TensorAt(data.substr(entry.begin, entry.end - entry.begin),
                       {*dtype, AsInts(Field(record, "shape"))});
}

void CheckEntriesTile(std::vector<Entry> entries, int64_t size) {
  std::ranges::sort(entries, {}, [](const Entry& e) { return std::pair(e.begin, e.end); });
  int64_t position = 0;
  for (const Entry& entry : entries) {
    Require(entry.begin == position, "tensor '", entry.name, "' ",
            entry.begin < position ? "overlaps another" : "follows a gap in the data");
    position = entry.end;
  }
  Require(position == size, size - position, " bytes of the data belong to no tensor");
}

NamedTensors ReadTensors(const MappedFile& file) {
  std::string_view rest = file.contents();
  uint64_t header_size = 0;
  Require(rest.size() > sizeof header_size && rest[sizeof header_size] == '{',
          "not a safetensors file");
  std::memcpy(&header_size, rest.data(), sizeof header_size);
  rest.remove_prefix(sizeof header_size);
  Require(header_size <= kMaxHeaderBytes, "the header's size, ", header_size,
          " bytes, is past the limit of ", kMaxHeaderBytes);
  Require(header_size <= rest.size(), "the file is truncated within its header");
  const Json header = ParseJson(rest.substr(0, header_size));
  rest.remove_prefix(header_size);

  NamedTensors tensors;
  std::vector<Entry> entries;
  for (const auto& [name, record] : AsObject(header)) {
    if (name == kMetadataKey) continue;
    try {
      tensors[name] = ReadTensor(file, rest, record, entries.emplace_back(Entry{name}));
    } catch (const Error& error) {
      throw error.Within(absl::StrCat("tensor '", name, "'"));
    }
  }
  CheckEntriesTile(std::move(entries), std::ssize(rest));
  return tensors;
}

}  // namespace

absl::StatusOr<NamedTensors> ReadSafetensors(const std::string& path) {
  return Guard([&] {
    const MappedFile file = OrThrow(MappedFile::Open(path));
    try {
      return ReadTensors(file);
    } catch (const Error& error) {
      throw error.Within(path);
    }
  });
}

absl::Status WriteSafetensors(const std::string& path, const NamedTensors& tensors) {
  return Guard([&] {
    // The format allows no padding, so the widest elements go first to keep all of them aligned.
    std::vector<const NamedTensors::value_type*> ordered;
    for (const auto& entry : tensors) ordered.push_back(&entry);
    std::ranges::stable_sort(ordered, std::greater(),
                             [](const auto* entry) { return ByteWidth(entry->second.dtype()); });

    std::string header = "{";
    std::vector<std::string_view> pieces(2);
    int64_t offset = 0;
    for (const auto* entry : ordered) {
      const auto& [name, tensor] = *entry;
      Require(name != kMetadataKey, "cannot write ", path, ": the name ", name, " is reserved");
      Require(static_cast<bool>(tensor), "cannot write ", path, ": tensor '", name, "' is null");
      absl::StrAppend(&header, header.size() > 1 ? "," : "", QuoteJson(name), R"(:{"dtype":")",
                      absl::AsciiStrToUpper(DTypeName(tensor.dtype())), R"(","shape":)",
                      ToString(tensor.shape()), R"(,"data_offsets":)",
                      ToString(Ints{offset, offset + tensor.num_bytes()}), "}");
      pieces.emplace_back(tensor.data<char>(), tensor.num_bytes());
      offset += tensor.num_bytes();
    }
    header += "}";
    constexpr int64_t kPrefixBytes = sizeof(uint64_t);
    const uint64_t header_size = RoundUp(kPrefixBytes + std::ssize(header), 64) - kPrefixBytes;
    header.resize(header_size, ' ');
    pieces[0] = {reinterpret_cast<const char*>(&header_size), kPrefixBytes};
    pieces[1] = header;
    OrThrow(WriteFileAtomically(path, pieces));
  });
}

}  // namespace frit
