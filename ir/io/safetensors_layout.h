#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "frit/ir/io/open_file.h"
#include "frit/ir/tensor/shape.h"

// Where the tensors of a safetensors file are. The format is the header's size as 8 little-endian
// bytes, the header in JSON, and the elements. Errors are thrown, and name the file.
namespace frit {

inline constexpr std::string_view kSafetensorsMetadata = "__metadata__";
// A tensor's checksum is in the metadata, under this prefix and the tensor's name.
inline constexpr std::string_view kChecksumPrefix = "crc32c/";

struct SafetensorsLayout {
  struct Entry {
    TensorType type;
    // From the start of the file.
    int64_t offset = 0;
    // Empty if the file has none.
    std::string checksum;
  };

  std::shared_ptr<const OpenFile> file;
  std::map<std::string, Entry> tensors;
};

// The layout of the file. For an index such as model.safetensors.index.json, the layout of each
// shard.
std::vector<SafetensorsLayout> OpenSafetensors(OpenFile file);

// None unless the file is an index.
std::vector<std::string> ShardPaths(const OpenFile& file);

}  // namespace frit
