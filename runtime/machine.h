#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace frit::runtime {

// The host's processor, as far as kernels are tuned for it.
struct Machine {
  // Sizes in bytes of the data caches that one core can use. The defaults are those of AMD's Zen 5,
  // and stand in for a level that the system does not report.
  struct Caches {
    int64_t l1 = 48 << 10;
    int64_t l2 = 1 << 20;
    int64_t l3 = 32 << 20;
    bool operator==(const Caches&) const = default;
  };

  Caches caches;
  // How many processors this process may use, by its affinity and its container's limit.
  int cores = 1;
  // The CPU target's instruction sets that it can run, as `Target::arch` names them.
  std::vector<std::string> instruction_sets;
};

// Asks the system. `cores` can change from one call to the next.
Machine ReadMachine();

// What `ReadMachine` returned when this was first called.
const Machine& ThisMachine();

}  // namespace frit::runtime
