#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "frit/ir/tensor/tensor.h"

// Tensors in a safetensors file, an index of such shards, a .npz file or a .npy file. Errors are
// thrown, and name the file.
namespace frit {

// Gives the names for arrays that have none: that of a .npy file, and those that numpy.savez takes
// by position. If it is null, they are refused.
using NamesInOrder = std::function<std::vector<std::string>()>;

// The format is detected from the contents, whatever the file's name.
NamedTensors ReadTensorFile(const std::string& path, const NamesInOrder& names = nullptr);

// The path, and those of its shards.
std::vector<std::string> PathsOfTensorFile(const std::string& path);

// A tensor that may be larger than memory.
struct LazyTensor {
  TensorType type;
  // Fails if the bytes are no longer those that the file had.
  std::function<void(int64_t offset, int64_t bytes, std::byte* to)> read;
};
using LazyTensors = std::map<std::string, LazyTensor>;

// As `ReadTensorFile`, but large safetensors files stay on the disk.
LazyTensors OpenTensorFile(const std::string& path, const NamesInOrder& names);
// The same for a shard, which is left on the disk however small, unless it is NumPy's.
LazyTensors OpenShard(const std::string& path, const NamesInOrder& names);

bool IsNamedForNumpy(const std::string& path);
// Fails if the format that the path's extension asks for cannot hold these tensors.
void CheckFormatHolds(const std::string& path, const std::map<std::string, TensorType>& types);
// As .npy or .npz if the name ends so, and else as safetensors.
void WriteTensorFile(const std::string& path, const NamedTensors& tensors);

}  // namespace frit
