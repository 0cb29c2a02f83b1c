#pragma once

#include <chrono>
#include <vector>

namespace frit::tools {

template <typename Work>
double Milliseconds(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

// Returns the time of each call of the work. It stops once they add up to `seconds`, or after
// `most` calls.
template <typename Work>
std::vector<double> Repeat(double seconds, size_t least, size_t most, Work work) {
  std::vector<double> times;
  for (double total = 0; times.size() < least || (total < seconds * 1000 && times.size() < most);) {
    total += times.emplace_back(Milliseconds(work));
  }
  return times;
}

}  // namespace frit::tools
