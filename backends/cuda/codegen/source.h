#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <tuple>
#include <type_traits>
#include "absl/strings/substitute.h"
#include "frit/backends/cuda/codegen/plan.h"

namespace frit::cuda {

// The text of one kernel. In it `Index` holds any offset, and `Count` is unsigned and as wide.
class Source {
 public:
  explicit Source(bool needs_64_bit_indices);

  // These add a parameter. A parameter that is written shares no memory with another, unless both
  // have `may_overlap`.
  void Reads(std::string_view name, std::string_view type, Pointer pointer,
             bool may_overlap = false);
  void Writes(std::string_view name, std::string_view type, Pointer pointer,
              bool may_overlap = false);

  // Lets a kernel write state in place without the host waiting to learn whether the run has
  // failed. The kernel itself must make no check, or only some of a block's threads might return.
  void ReturnIfRunHasFailed() { Add("if (state->error != 0) return;"); }

  // A literal, or else the name of a parameter that has the size's value.
  std::string Number(const Size& size);

  // Adds lines, with $0, $1, ... replaced. They are indented by their braces.
  template <typename... Arguments>
  void Add(std::string_view format, const Arguments&... arguments) {
    // Braces fix the order, which numbers the parameters.
    std::apply([&](const auto&... texts) { AddLines(absl::Substitute(format, texts...)); },
               std::tuple{Printable(arguments)...});
  }
  // Opens a loop that is wholly unrolled, so arrays that it indexes stay in registers.
  void Unrolled(std::string_view counter, int64_t count);
  // Declares `name` as the lesser of `value` and `limit` - 1, for a value that is under `reach`.
  // Returns the condition that it was in range, which is empty if it always is. Threads past the
  // end thus repeat the last one's loads, take no branch and reach every barrier.
  std::string Clamped(std::string_view name, std::string_view value, const Size& reach,
                      const Size& limit);

  KernelLaunch Finish(std::string_view kind, const Size& blocks, int64_t threads) const;

 private:
  template <typename T>
  auto Printable(const T& argument) {
    if constexpr (std::is_same_v<T, Size>) {
      return Number(argument);
    } else {
      return argument;
    }
  }
  void AddLines(std::string_view lines);

  std::string parameters_;
  std::vector<Pointer> pointers_;
  Sizes sizes_;
  std::string body_;
  int depth_ = 1;
};

// Either may be empty, which stands for true.
std::string Both(std::string_view condition, std::string_view other);
// "if (condition) ", or nothing.
std::string If(std::string_view condition);

// Whether counters that pass this many elements by a few blocks need 64 bits. It guards a
// symbolic count, since 64-bit division is several times slower.
inline bool Needs64Bits(const Size& num_elements) { return num_elements >= int64_t{1} << 30; }

}  // namespace frit::cuda
