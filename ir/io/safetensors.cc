#include "frit/ir/io/safetensors.h"

#include <algorithm>

#include "absl/crc/crc32c.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "frit/ir/io/file_copy.h"
#include "frit/ir/io/files.h"
#include "frit/ir/io/json.h"
#include "frit/ir/io/safetensors_layout.h"

namespace frit {
namespace {

// Only a training checkpoint has this tensor.
constexpr std::string_view kMarkOfCheckpoint = "optimizer/format_version";

std::string ChecksumOf(const Tensor& tensor) {
  const std::string_view bytes(tensor.data<char>(), tensor.num_bytes());
  return absl::StrFormat("%08x", static_cast<uint32_t>(absl::ComputeCrc32c(bytes)));
}

std::string ChecksumsAsMetadata(const NamedTensors& tensors) {
  // Hugging Face's loaders refuse metadata that names no format.
  std::string text = absl::StrCat(QuoteJson(kSafetensorsMetadata), R"(:{"format":"pt")");
  for (const auto& [name, tensor] : tensors) {
    absl::StrAppend(&text, ",", QuoteJson(absl::StrCat(kChecksumPrefix, name)), ":",
                    QuoteJson(ChecksumOf(tensor)));
  }
  return text + "}";
}

void ReadTensors(const SafetensorsLayout& layout, NamedTensors& tensors) {
  const FileCopy file(*layout.file);
  for (const auto& [name, entry] : layout.tensors) {
    try {
      const Tensor& tensor = tensors[name] =
          file.TensorAt(file.contents().substr(entry.offset, entry.type.num_bytes()), entry.type);
      Require(entry.checksum.empty() || entry.checksum == ChecksumOf(tensor),
              "it is damaged, since its checksum is wrong; if you changed it, save the file "
              "without its metadata");
    } catch (const Error& error) {
      throw error.Within(absl::StrCat(file.path(), ": tensor '", name, "'"));
    }
  }
}

}  // namespace

absl::StatusOr<NamedTensors> ReadSafetensors(const std::string& path) {
  return Guard([&] {
    NamedTensors tensors;
    for (const auto& layout : OpenSafetensors(OpenFile(path))) ReadTensors(layout, tensors);
    return tensors;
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
      Require(name != kSafetensorsMetadata, "cannot write ", path, ": the name ", name,
              " is reserved");
      Require(static_cast<bool>(tensor), "cannot write ", path, ": tensor '", name, "' is null");
      absl::StrAppend(&header, header.size() > 1 ? "," : "", QuoteJson(name), R"(:{"dtype":")",
                      absl::AsciiStrToUpper(DTypeName(tensor.dtype())), R"(","shape":)",
                      ToString(tensor.shape()), R"(,"data_offsets":)",
                      ToString(Ints{offset, offset + tensor.num_bytes()}), "}");
      pieces.emplace_back(tensor.data<char>(), tensor.num_bytes());
      offset += tensor.num_bytes();
    }
    if (tensors.contains(kMarkOfCheckpoint))
      absl::StrAppend(&header, ",", ChecksumsAsMetadata(tensors));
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
