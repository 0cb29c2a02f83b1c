#include "frit/ir/io/tensor_files.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "frit/ir/error.h"
#include "frit/ir/io/file_copy.h"
#include "frit/ir/io/numpy.h"
#include "frit/ir/io/safetensors.h"
#include "frit/ir/io/safetensors_layout.h"

namespace frit {
namespace {

// Up to this much is read at once, after which nothing that happens to the file matters.
constexpr int64_t kMostEagerBytes = 256 << 20;

bool IsNumpy(const OpenFile& file) {
  const std::string start = file.ReadText(0, 9);
  // The size of a safetensors header may spell a zip file's first bytes.
  return start.starts_with(kNpyMagic) ||
         ((start.starts_with("PK\3\4") || start.starts_with("PK\5\6")) &&
          !start.ends_with(std::string_view("\0\0\0\0{", 5)));
}

std::string PositionalName(size_t position) { return absl::StrCat("arr_", position); }

NamedTensors Named(NamedTensors arrays, const NamesInOrder& names_in_order) {
  for (size_t position = 0; position < arrays.size(); ++position) {
    if (!arrays.contains(PositionalName(position))) return arrays;
  }
  if (arrays.empty()) return arrays;
  constexpr std::string_view kAdvice = "save a .npz file with numpy.savez(path, name=array, ...)";
  Require(names_in_order != nullptr, "its arrays have no names: ", kAdvice);
  const std::vector<std::string> names = names_in_order();
  if (std::ranges::all_of(names, [&](const std::string& name) { return arrays.contains(name); }) &&
      !names.empty()) {
    return arrays;
  }
  Require(names.size() == arrays.size(), "it holds ", arrays.size(),
          arrays.size() == 1 ? " array" : " arrays", " with no name, but the inputs are (",
          absl::StrJoin(names, ", "), "): ", kAdvice);
  NamedTensors named;
  for (const std::string& name : names) named[name] = arrays.at(PositionalName(named.size()));
  return named;
}

NamedTensors ReadNumpy(const OpenFile& opened, const NamesInOrder& names) {
  const MappedFile file(std::make_shared<FileCopy>(opened));
  const std::string_view bytes = file.contents();
  try {
    if (!bytes.starts_with(kNpyMagic)) return Named(ParseNpz(file), names);
    const Tensor array = ParseNpy(file.TensorAt(bytes, {DType::kU8, {std::ssize(bytes)}}));
    return Named({{PositionalName(0), array}}, names);
  } catch (const Error& error) {
    throw error.Within(file.path());
  }
}

LazyTensors LeftOnDisk(const std::vector<SafetensorsLayout>& layouts) {
  LazyTensors tensors;
  for (const SafetensorsLayout& layout : layouts) {
    for (const auto& [name, entry] : layout.tensors) {
      tensors[name] = {
          entry.type,
          [file = layout.file, name, entry](int64_t offset, int64_t bytes, std::byte* to) {
            file->Read(entry.offset + offset, bytes, to);
            try {
              CheckElements(entry.type.dtype, std::string_view(reinterpret_cast<char*>(to), bytes));
            } catch (const Error& error) {
              throw error.Within(absl::StrCat(file->path(), ": tensor '", name, "'"));
            }
          }};
    }
  }
  return tensors;
}

LazyTensors InMemory(const NamedTensors& whole) {
  LazyTensors tensors;
  for (const auto& [name, tensor] : whole) {
    tensors[name] = {tensor.type(), [tensor](int64_t offset, int64_t bytes, std::byte* to) {
                       std::memcpy(to, tensor.data() + offset, bytes);
                     }};
  }
  return tensors;
}

bool IsNamedNpy(const std::string& path) { return absl::EndsWithIgnoreCase(path, ".npy"); }

}  // namespace

NamedTensors ReadTensorFile(const std::string& path, const NamesInOrder& names) {
  if (const OpenFile file(path); IsNumpy(file)) return ReadNumpy(file, names);
  absl::StatusOr<NamedTensors> tensors = ReadSafetensors(path);
  if (tensors.status().message() == path + ": not a safetensors file") {
    Fail(path, ": not a safetensors file, a .json index of those, a .npz file or a .npy file");
  }
  return OrThrow(std::move(tensors));
}

std::vector<std::string> PathsOfTensorFile(const std::string& path) {
  std::vector<std::string> paths = ShardPaths(OpenFile(path));
  paths.insert(paths.begin(), path);
  return paths;
}

LazyTensors OpenTensorFile(const std::string& path, const NamesInOrder& names) {
  int64_t bytes = 0;
  for (const std::string& part : PathsOfTensorFile(path)) bytes += OpenFile(part).size();
  return bytes > kMostEagerBytes ? OpenShard(path, names) : InMemory(ReadTensorFile(path, names));
}

LazyTensors OpenShard(const std::string& path, const NamesInOrder& names) {
  OpenFile file(path);
  return IsNumpy(file) ? InMemory(ReadNumpy(file, names))
                       : LeftOnDisk(OpenSafetensors(std::move(file)));
}

bool IsNamedForNumpy(const std::string& path) {
  return IsNamedNpy(path) || absl::EndsWithIgnoreCase(path, ".npz");
}

void CheckFormatHolds(const std::string& path, const std::map<std::string, TensorType>& types) {
  if (!IsNamedForNumpy(path)) return;
  Require(!IsNamedNpy(path) || types.size() == 1, "cannot write ", path,
          ": a .npy file holds one array, and there are ", types.size(), "; name a .npz file");
  for (const auto& [name, type] : types) {
    Require(type.dtype != DType::kBF16, "cannot write ", path, ": '", name,
            "' is bf16, which NumPy lacks; name a .safetensors file");
  }
}

void WriteTensorFile(const std::string& path, const NamedTensors& tensors) {
  if (!IsNamedForNumpy(path)) return OrThrow(WriteSafetensors(path, tensors));
  std::map<std::string, TensorType> types;
  for (const auto& [name, tensor] : tensors) types[name] = tensor.type();
  CheckFormatHolds(path, types);
  IsNamedNpy(path) ? WriteNpy(path, tensors.begin()->second) : WriteNpz(path, tensors);
}

}  // namespace frit
