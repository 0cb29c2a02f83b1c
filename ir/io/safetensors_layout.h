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
// In the metadata, this and a tensor's name is the key of its checksum.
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

// The file's, or if it is an index such as model.safetensors.index.json, that of each shard.
std::vector<SafetensorsLayout> OpenSafetensors(OpenFile file);

// None unless the file is an index.
std::vector<std::string> ShardPaths(const OpenFile& file);

}  // namespace frit
