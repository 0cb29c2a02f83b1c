#include "frit/runtime/topology.h"

#include <sched.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <numeric>
#include <set>
#include <thread>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace frit::runtime {
namespace {

// The first of a list such as "0-7,64-71" names the set.
int FirstListed(const std::string& path, int otherwise) {
  int first = 0;
  return std::ifstream(path) >> first ? first : otherwise;
}

int NodeOf(const std::string& processor_folder) {
  std::error_code is_absent;
  for (const auto& entry : std::filesystem::directory_iterator(processor_folder, is_absent)) {
    const std::string name = entry.path().filename();
    std::string_view number = name;
    if (int node = 0; absl::ConsumePrefix(&number, "node") && absl::SimpleAtoi(number, &node))
      return node;
  }
  return 0;
}

}  // namespace

std::vector<int> AllowedProcessors() {
  cpu_set_t allowed;
  std::vector<int> numbers;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) {
    numbers.resize(std::thread::hardware_concurrency());
    std::iota(numbers.begin(), numbers.end(), 0);
    return numbers;
  }
  for (int number = 0; number < CPU_SETSIZE; ++number) {
    if (CPU_ISSET(number, &allowed)) numbers.push_back(number);
  }
  return numbers;
}

std::vector<Processor> ReadProcessors(const std::vector<int>& numbers, const std::string& folder) {
  std::vector<Processor> processors;
  for (int number : numbers) {
    const std::string own = absl::StrCat(folder, "/cpu", number);
    processors.push_back({number, FirstListed(own + "/topology/thread_siblings_list", number),
                          FirstListed(own + "/cache/index3/shared_cpu_list", 0), NodeOf(own)});
  }
  return processors;
}

int CountCores(const std::vector<Processor>& processors) {
  std::set<int> cores;
  for (const Processor& processor : processors) cores.insert(processor.core);
  return static_cast<int>(cores.size());
}

std::vector<std::vector<int>> PlaceThreads(const std::vector<Processor>& processors, int threads) {
  std::map<std::pair<int, int>, std::vector<Processor>> domains;
  for (const Processor& each : processors) domains[{each.node, each.cache}].push_back(each);
  const int cores = CountCores(processors);
  std::vector<std::vector<int>> places;
  if (domains.size() < 2 || threads < cores) return places;
  int cores_so_far = 0;
  for (const auto& [key, members] : domains) {
    std::vector<int> numbers;
    for (const Processor& member : members) numbers.push_back(member.number);
    cores_so_far += CountCores(members);
    places.resize(threads * cores_so_far / cores, numbers);
  }
  return places;
}

void KeepThisThreadTo(const std::vector<int>& processors) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (int number : processors) CPU_SET(number, &set);
  // A refusal only costs speed.
  sched_setaffinity(0, sizeof(set), &set);
}

}  // namespace frit::runtime
