#pragma once

#include <string>

namespace frit {

// What to compile for. Backends and external APIs are registered under `key`.
struct Target {
  std::string key = "cpu";
  // The backend's name for an instruction set, such as "avx2". Empty means this machine's.
  std::string arch;
};

}  // namespace frit
