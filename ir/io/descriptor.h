#pragma once

#include <unistd.h>

#include <cerrno>
#include <string>
#include <string_view>
#include <utility>

#include "frit/ir/error.h"

namespace frit {

// Owns a file descriptor, and closes it. The descriptor is negative if the call that gave it
// failed.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  ~Descriptor() {
    if (is_open()) close(number_);
  }

  bool is_open() const { return number_ >= 0; }
  int get() const { return number_; }

 private:
  int number_;
};

// Throws "cannot VERB PATH", with errno's cause.
inline void CheckSystemCall(bool succeeded, std::string_view verb, const std::string& path) {
  const int code = errno;
  if (!succeeded) OrThrow(absl::ErrnoToStatus(code, absl::StrCat("cannot ", verb, " ", path)));
}

}  // namespace frit
