#include "frit/compiler/fritx/contents.h"

#include <algorithm>
#include <cstring>

#include "absl/crc/crc32c.h"
#include "frit/ir/io/files.h"
#include "frit/ir/io/json.h"

namespace frit::fritx {
namespace {

using hlir::Packing;

constexpr std::string_view kMagic("FRITX\r\n\0", 8);
constexpr uint32_t kFormatVersion = 5;
// Version 1 records no cache sizes, because Frit then tuned every kernel for these.
constexpr runtime::Machine::Caches kVersion1Caches{48 << 10, 1 << 20, 32 << 20};
constexpr int64_t kAlignment = 64;

struct Header {
  char magic[kMagic.size()];
  uint32_t version;
  // Covers all that follows the header, so that damaged machine code is never run.
  uint32_t checksum;
  int64_t index_bytes;
  int64_t data_bytes;
};

int64_t DataStart(const Header& header) {
  return RoundUp(static_cast<int64_t>(sizeof(Header)) + header.index_bytes, kAlignment);
}

std::string_view Padding(int64_t bytes) {
  static constexpr char kZeros[kAlignment] = {};
  return {kZeros, static_cast<size_t>(bytes)};
}

class DataWriter {
 public:
  // Returns where the bytes will be. They must outlive the writer.
  Json Add(std::string_view bytes) {
    const int64_t start = RoundUp(size_, kAlignment);
    pieces_.insert(pieces_.end(), {Padding(start - size_), bytes});
    size_ = start + std::ssize(bytes);
    return Json::array({start, bytes.size()});
  }
  Json Add(const Tensor& tensor) {
    return tensor ? Add(std::string_view(tensor.data<char>(), tensor.num_bytes())) : Json();
  }

  const std::vector<std::string_view>& pieces() const { return pieces_; }
  int64_t size() const { return size_; }

 private:
  std::vector<std::string_view> pieces_;
  int64_t size_ = 0;
};

// An axis is its size, its source stride, and then each digit's base and stride.
Json ToJson(const Packing& packing) {
  Json axes = Json::array();
  for (const auto& [size, source_stride, digits] : packing.axes) {
    Ints numbers = {size, source_stride};
    for (const auto& [base, stride] : digits) numbers.insert(numbers.end(), {base, stride});
    axes.push_back(numbers);
  }
  return {{"offset", packing.source_offset}, {"axes", axes}, {"transform", packing.transform}};
}

Packing PackingFrom(const Json& json, int64_t bytes) {
  Packing packing{.bytes = bytes,
                  .source_offset = AsInt(Field(json, "offset")),
                  .transform = AsString(Field(json, "transform"))};
  // With these bounds unpacking takes time in proportion to the copy, and no offset overflows.
  const auto is_small = [](int64_t number) { return number >= 0 && number <= kMaxElements; };
  double elements = 1;
  double reach = static_cast<double>(packing.source_offset);
  for (const Json& item : AsArray(Field(json, "axes"))) {
    const Ints numbers = AsInts(item);
    Require(numbers.size() >= 2 && numbers.size() % 2 == 0 && numbers[0] > 0 &&
                std::ranges::all_of(numbers, is_small) && std::ssize(packing.axes) < kMaxRank,
            "a packed axis is malformed");
    elements *= static_cast<double>(numbers[0]);
    reach += static_cast<double>(numbers[0]) * static_cast<double>(numbers[1]);
    Packing::Axis& axis = packing.axes.emplace_back(numbers[0], numbers[1]);
    for (size_t next = 2; next < numbers.size(); next += 2) {
      Require(numbers[next] > 0, "a packed axis has an empty block");
      axis.digits.push_back({numbers[next], numbers[next + 1]});
      reach += static_cast<double>(numbers[next]) * static_cast<double>(numbers[next + 1]);
    }
  }
  Require(packing.source_offset >= 0 && elements <= static_cast<double>(bytes) && reach <= 0x1p60,
          "a packed weight's layout reaches outside it");
  return packing;
}

runtime::Machine::Caches CachesFrom(const Json& json) {
  const Ints sizes = AsInts(json);
  const auto is_size = [](int64_t bytes) { return bytes > 0 && bytes <= kMaxElements; };
  Require(sizes.size() == 3 && std::ranges::all_of(sizes, is_size), "'caches' is ", ToString(sizes),
          ", and must be the sizes in bytes of the L1, L2 and L3 caches");
  return {sizes[0], sizes[1], sizes[2]};
}

Header CheckedHeader(std::string_view file) {
  Header header;
  Require(file.size() >= sizeof header && file.starts_with(kMagic),
          "this is not a file that `frit compile` wrote");
  std::memcpy(&header, file.data(), sizeof header);
  Require(header.version >= 1 && header.version <= kFormatVersion, "this is format version ",
          header.version, ", and Frit reads versions 1 to ", kFormatVersion);
  Require(header.index_bytes >= 0 && header.index_bytes <= std::ssize(file) &&
              header.data_bytes >= 0 && header.data_bytes == std::ssize(file) - DataStart(header),
          "the file is truncated or damaged: its size is not the one in its header");
  Require(absl::crc32c_t{header.checksum} == absl::ComputeCrc32c(file.substr(sizeof header)),
          "the file is damaged: its checksum is wrong");
  return header;
}

Json ToJson(const Contents::Entry& entry, DataWriter& data) {
  Json variants = Json::array();
  for (const auto& [graph, values, later_stages] : entry.variants) {
    Json stored = Json::object();
    for (const auto& [name, value] : values) {
      stored[name] = value ? Json{{"dtype", DTypeName(value.dtype())},
                                  {"shape", value.shape()},
                                  {"elements", data.Add(value)}}
                           : Json();
    }
    variants.push_back({{"graph", data.Add(graph)}, {"values", stored}});
    for (const std::string& stage : later_stages)
      variants.back()["later_stages"].push_back(data.Add(stage));
  }
  return {{"name", entry.name},
          {"inputs", entry.input_names ? Json(*entry.input_names) : Json()},
          {"variants", variants}};
}

using PartFinder = absl::FunctionRef<std::string_view(const Json& place)>;

Tensor ValueFrom(const Json& json, PartFinder bytes_at) {
  if (json.is_null()) return {};
  const std::string& name = AsString(Field(json, "dtype"));
  const std::optional<DType> dtype = ParseDType(name);
  Require(dtype.has_value(), "there is no dtype ", QuoteJson(name));
  const TensorType type{*dtype, AsInts(Field(json, "shape"))};
  CheckShape(type.shape);
  const std::string_view bytes = bytes_at(Field(json, "elements"));
  Require(std::ssize(bytes) == type.num_bytes(), "an input's stored value is not ", type);
  Tensor value(type);
  std::ranges::copy(bytes, value.data<char>());
  return value;
}

Contents::Entry EntryFrom(const Json& json, PartFinder bytes_at) {
  Contents::Entry entry{AsString(Field(json, "name"))};
  if (const Json* inputs = OptionalField(json, "inputs")) {
    entry.input_names.emplace();
    for (const Json& name : AsArray(*inputs)) entry.input_names->push_back(AsString(name));
  }
  for (const Json& item : AsArray(Field(json, "variants"))) {
    Contents::Variant& variant =
        entry.variants.emplace_back(std::string(bytes_at(Field(item, "graph"))));
    for (const auto& [name, value] : AsObject(Field(item, "values"))) {
      variant.values[name] = ValueFrom(value, bytes_at);
    }
    if (const Json* stages = OptionalField(item, "later_stages")) {
      for (const Json& stage : AsArray(*stages)) variant.later_stages.emplace_back(bytes_at(stage));
    }
  }
  Require(!entry.variants.empty(), "entry ", QuoteJson(entry.name), " has no variant");
  return entry;
}

Contents ContentsOf(const MappedFile& file) {
  const Header header = CheckedHeader(file.contents());
  const Json index = ParseJson(file.contents().substr(sizeof header, header.index_bytes));
  const std::string_view data = file.contents().substr(DataStart(header));
  const auto bytes_at = [&](const Json& place) {
    const Ints range = AsInts(place);
    Require(range.size() == 2 && range[0] >= 0 && range[1] >= 0 && range[0] % kAlignment == 0 &&
                range[1] <= std::ssize(data) - range[0],
            "the part at ", ToString(range), " is not in the file");
    return data.substr(range[0], range[1]);
  };
  const auto tensor_at = [&](const Json& place) {
    const std::string_view bytes = bytes_at(place);
    return file.TensorAt(bytes, {DType::kU8, {std::ssize(bytes)}});
  };

  Contents contents{
      .target = {AsString(Field(index, "target")), AsString(Field(index, "arch"))},
      .allow_tf32 = AsBool(Field(index, "allow_tf32")),
      .caches = header.version == 1 ? kVersion1Caches : CachesFrom(Field(index, "caches"))};
  if (header.version >= 4) {
    contents.libraries = {AsBool(Field(index, "autotune")),
                          AsInt(Field(index, "deterministic_megabytes"))};
  }
  if (header.version < 3) {
    contents.entries = {{.variants = {{std::string(bytes_at(Field(index, "graph")))}}}};
  } else {
    for (const Json& item : AsArray(Field(index, "entries"))) {
      contents.entries.push_back(EntryFrom(item, bytes_at));
    }
    Require(!contents.entries.empty(), "the file has no entry");
  }
  for (const Json& item : AsArray(Field(index, "constants"))) {
    Contents::Constant& constant = contents.constants.emplace_back(AsInt(Field(item, "bytes")));
    if (const Json* place = OptionalField(item, "elements")) constant.elements = tensor_at(*place);
    for (const Json& copy : AsArray(Field(item, "packed"))) {
      const Tensor packed = tensor_at(Field(copy, "elements"));
      constant.packed.emplace_back(PackingFrom(copy, packed.num_bytes()), packed);
    }
  }
  for (const Json& item : AsArray(Field(index, "kernels"))) {
    contents.code.emplace(bytes_at(Field(item, "key")), bytes_at(Field(item, "code")));
  }
  return contents;
}

}  // namespace

void WriteContents(const std::string& path, const Contents& contents) {
  DataWriter data;
  Json index = {{"target", contents.target.key},
                {"arch", contents.target.arch},
                {"allow_tf32", contents.allow_tf32},
                {"constants", Json::array()},
                {"kernels", Json::array()}};
  const Contents::Entry& first = contents.entries[0];
  const bool fits_version_4 = std::ranges::all_of(contents.entries, [](const auto& entry) {
    return std::ranges::all_of(entry.variants,
                               [](const auto& variant) { return variant.later_stages.empty(); });
  });
  // A GPU's kernels carry PTX from version 4 on.
  const bool fits_version_3 = fits_version_4 && contents.libraries == hlir::LibraryOptions() &&
                              contents.target.key != "cuda";
  if (!fits_version_3) {
    index["autotune"] = contents.libraries.autotune;
    index["deterministic_megabytes"] = contents.libraries.deterministic_megabytes;
  }
  const bool fits_version_2 = fits_version_3 && contents.entries.size() == 1 &&
                              first.name == kMainEntry && !first.input_names;
  if (fits_version_2) {
    index["graph"] = data.Add(first.variants[0].graph);
  } else {
    for (const Contents::Entry& entry : contents.entries)
      index["entries"].push_back(ToJson(entry, data));
  }
  index["caches"] = Ints{contents.caches.l1, contents.caches.l2, contents.caches.l3};
  for (const auto& [key, code] : contents.code) {
    index["kernels"].push_back({{"key", data.Add(key)}, {"code", data.Add(code)}});
  }
  for (const auto& [bytes, elements, copies] : contents.constants) {
    Json packed = Json::array();
    for (const auto& [packing, copy] : copies) {
      packed.emplace_back(ToJson(packing))["elements"] = data.Add(copy);
    }
    index["constants"].push_back(
        {{"bytes", bytes}, {"elements", data.Add(elements)}, {"packed", packed}});
  }

  const std::string text = index.dump();
  Header header{.version = fits_version_2   ? 2
                           : fits_version_3 ? 3
                           : fits_version_4 ? 4
                                            : kFormatVersion,
                .index_bytes = std::ssize(text),
                .data_bytes = data.size()};
  kMagic.copy(header.magic, kMagic.size());
  std::vector<std::string_view> pieces = {
      text, Padding(DataStart(header) - static_cast<int64_t>(sizeof header) - header.index_bytes)};
  pieces.insert(pieces.end(), data.pieces().begin(), data.pieces().end());
  absl::crc32c_t checksum{0};
  for (std::string_view piece : pieces) checksum = absl::ExtendCrc32c(checksum, piece);
  header.checksum = static_cast<uint32_t>(checksum);
  pieces.emplace(pieces.begin(), reinterpret_cast<const char*>(&header), sizeof header);
  OrThrow(WriteFileAtomically(path, pieces));
}

Contents ReadContents(const std::string& path) {
  const MappedFile file = OrThrow(MappedFile::Open(path));
  try {
    return ContentsOf(file);
  } catch (const Error& error) {
    throw error.Within(path);
  }
}

}  // namespace frit::fritx
