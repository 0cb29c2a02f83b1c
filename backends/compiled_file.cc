// The container is safetensors, with each part as a tensor of bytes.

#include "frit/backends/compiled_file.h"

#include "absl/crc/crc32c.h"
#include "frit/hlir/kernel_images.h"
#include "frit/ir/error.h"
#include "frit/ir/io/safetensors.h"
#include "frit/ir/proto/serialize.h"

namespace frit {
namespace {

constexpr std::string_view kFormatVersion = "1";

// It does not own the bytes.
Tensor AsTensor(std::string_view bytes) {
  return Tensor({DType::kU8, {std::ssize(bytes)}}, const_cast<char*>(bytes.data()), nullptr);
}

std::string_view BytesOf(const Tensor& tensor) {
  return {tensor.data<char>(), static_cast<size_t>(tensor.num_bytes())};
}

// Damaged machine code would otherwise run.
std::string ChecksumOf(const NamedTensors& parts) {
  absl::crc32c_t crc{0};
  for (const auto& [name, part] : parts) {
    if (name != "checksum") crc = absl::ExtendCrc32c(absl::ExtendCrc32c(crc, name), BytesOf(part));
  }
  return absl::StrCat(static_cast<uint32_t>(crc));
}

CompiledFile FromParts(const NamedTensors& parts) {
  const auto part = [&](const std::string& name) {
    Require(parts.contains(name), "this is not a file that `frit compile` wrote: it lacks ", name);
    return BytesOf(parts.at(name));
  };
  Require(part("fritx_version") == kFormatVersion, "this is format version ", part("fritx_version"),
          ", and Frit reads ", kFormatVersion);
  Require(part("checksum") == ChecksumOf(parts), "the file is damaged: its checksum is wrong");
  hlir::KernelImages::Entries images;
  for (int number = 0; parts.contains(absl::StrCat("key.", number)); ++number) {
    images.emplace(part(absl::StrCat("key.", number)), part(absl::StrCat("image.", number)));
  }
  return {hlir::Graph(OrThrow(DeserializeModule(part("graph"), "its graph"))),
          {.target = {std::string(part("target")), std::string(part("arch"))},
           .allow_tf32 = part("allow_tf32") == "true",
           .kernel_images = std::make_shared<hlir::KernelImages>(std::move(images))}};
}

}  // namespace

absl::Status WriteCompiledFile(const std::string& path, const hlir::Graph& graph,
                               CompileOptions options) {
  return Guard([&] {
    const std::string serialized = OrThrow(SerializeModule(graph.module()));
    options.kernel_images = std::make_shared<hlir::KernelImages>();
    OrThrow(Compile(graph, options));
    NamedTensors parts = {{"fritx_version", AsTensor(kFormatVersion)},
                          {"target", AsTensor(options.target.key)},
                          {"arch", AsTensor(options.target.arch)},
                          {"allow_tf32", AsTensor(options.allow_tf32 ? "true" : "false")},
                          {"graph", AsTensor(serialized)}};
    int number = 0;
    for (const auto& [key, image] : options.kernel_images->entries()) {
      parts[absl::StrCat("key.", number)] = AsTensor(key);
      parts[absl::StrCat("image.", number++)] = AsTensor(image);
    }
    const std::string checksum = ChecksumOf(parts);
    parts["checksum"] = AsTensor(checksum);
    OrThrow(WriteSafetensors(path, parts));
  });
}

absl::StatusOr<CompiledFile> ReadCompiledFile(const std::string& path) {
  const absl::StatusOr<NamedTensors> parts = ReadSafetensors(path);
  if (!parts.ok()) return parts.status();
  absl::StatusOr<CompiledFile> file = Guard([&] { return FromParts(*parts); });
  if (file.ok()) return file;
  return Error(file.status()).Within(path).status();
}

}  // namespace frit
