#pragma once

#include <filesystem>

#include "frit/hlir/artifacts.h"

namespace frit::hlir {

// Keeps machine code and libraries' plans in a folder that processes may share. An entry that is
// damaged or cannot be written costs a compilation, and is never an error.
class KernelCache : public Artifacts {
 public:
  // An empty folder keeps nothing.
  explicit KernelCache(std::filesystem::path folder, int64_t max_bytes = 256 << 20)
      : folder_(std::move(folder)), max_bytes_(max_bytes) {}

  std::string Code(const std::string& key, absl::FunctionRef<std::string()> name_generator,
                   absl::FunctionRef<std::string()> generate) override;

 private:
  std::filesystem::path folder_;
  int64_t max_bytes_;
};

}  // namespace frit::hlir
