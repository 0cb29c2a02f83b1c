#pragma once

#include <string>
#include <string_view>

#include "frit/ir/io/files.h"

// NumPy's .npy and .npz files. Errors are thrown.
namespace frit {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

// From the bytes of the file, in either byte order and either order of axes.
Tensor ParseNpy(const Tensor& bytes);
NamedTensors ParseNpz(const MappedFile& file);

// The tensors may not be bf16, which NumPy lacks.
void WriteNpy(const std::string& path, const Tensor& tensor);
void WriteNpz(const std::string& path, const NamedTensors& tensors);

}  // namespace frit
