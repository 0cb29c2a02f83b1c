#pragma once

#include <string>
#include <vector>

#include "frit/ir/io/tensor_files.h"

// Training data: one file of tensors, or a folder of them. Errors are thrown, and name the file.
namespace frit::training {

// A folder's .safetensors and .npz files, with shard2 before shard10. For a file, its own parts.
std::vector<std::string> PathsOfData(const std::string& path);

// A folder's tensors are joined along their first axes. Few of its files are open at a time.
LazyTensors OpenData(const std::string& path, const NamesInOrder& names, bool is_read_at_random);

}  // namespace frit::training
