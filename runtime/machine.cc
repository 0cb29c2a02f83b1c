#include "frit/runtime/machine.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "frit/ir/tensor/shape.h"
#include "frit/runtime/architecture.h"
#include "frit/runtime/topology.h"

namespace frit::runtime {
namespace {

// A server reports the L3 cache of its whole socket, of which one core can use about this much.
constexpr int64_t kMostL3Bytes = 32 << 20;

Machine::Caches ReadCaches() {
  const auto read = [](int name, int64_t& bytes) {
    // Some virtual machines report 0.
    if (const int64_t reported = sysconf(name); reported > 0) bytes = reported;
  };
  Machine::Caches caches;
  read(_SC_LEVEL1_DCACHE_SIZE, caches.l1);
  read(_SC_LEVEL2_CACHE_SIZE, caches.l2);
  read(_SC_LEVEL3_CACHE_SIZE, caches.l3);
  caches.l3 = std::min(caches.l3, kMostL3Bytes);
  return caches;
}

int ReadCores() {
  int64_t count = std::ssize(AllowedProcessors());
  // With no limit the first word is "max", which does not read as a number.
  int64_t quota = 0;
  int64_t period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0) {
    count = std::min(count, CeilDiv(quota, period));
  }
  return static_cast<int>(std::max<int64_t>(count, 1));
}

}  // namespace

Machine ReadMachine() { return {ReadCaches(), ReadCores(), SupportedInstructionSets()}; }

const Machine& ThisMachine() {
  static const auto* machine = new Machine(ReadMachine());
  return *machine;
}

}  // namespace frit::runtime
