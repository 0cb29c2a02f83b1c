#pragma once

#include <string>
#include <vector>

namespace frit::runtime {

// One hardware thread. Processors with equal numbers share that core, L3 cache or memory node.
struct Processor {
  int number = 0;
  int core = 0;
  int cache = 0;
  int node = 0;
};

// By the calling thread's affinity.
std::vector<int> AllowedProcessors();

// Where the system does not say, each has a core of its own, and all share one cache and node.
std::vector<Processor> ReadProcessors(const std::vector<int>& numbers,
                                      const std::string& folder = "/sys/devices/system/cpu");

int CountCores(const std::vector<Processor>& processors);

// For each of a pool's threads, the processors that it should keep to: those of one L3 cache, with
// neighbouring threads on one cache and one node. It is empty, and leaves that to the system, if
// there is one cache or if the pool is too small to fill the cores, which it may then share with
// others.
std::vector<std::vector<int>> PlaceThreads(const std::vector<Processor>& processors, int threads);

void KeepThisThreadTo(const std::vector<int>& processors);

}  // namespace frit::runtime
