#pragma once

#include <exception>
#include <new>
#include <string>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace frit {

// Inside Frit an error is thrown, so that a decomposition or a rewrite reads like its formula.
// Every entry point turns it into a status with `Guard`, and callers see no exception.
class Error : public std::exception {
 public:
  explicit Error(absl::Status status) : status_(std::move(status)), what_(status_.message()) {}
  const absl::Status& status() const { return status_; }
  const char* what() const noexcept override { return what_.c_str(); }

  // The same error, as "context: message".
  Error Within(std::string_view context) const;

 private:
  absl::Status status_;
  std::string what_;
};

[[noreturn]] void Throw(absl::StatusCode code, const std::string& message);

template <typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void Fail(const Parts&... parts) {
  Throw(absl::StatusCode::kInvalidArgument, absl::StrCat(parts...));
}

// For valid input that Frit cannot handle.
template <typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void Unsupported(const Parts&... parts) {
  Throw(absl::StatusCode::kUnimplemented, absl::StrCat(parts...));
}

template <typename... Parts>
void Require(bool condition, const Parts&... parts) {
  if (!condition) Fail(parts...);
}

void OrThrow(const absl::Status& status);

template <typename T>
T OrThrow(absl::StatusOr<T> result) {
  OrThrow(result.status());
  return *std::move(result);
}

// The exception in flight, as a status.
absl::Status CurrentExceptionStatus();

// Calls `body`, and returns its result or what it threw.
template <typename Body, typename Result = std::invoke_result_t<Body>>
std::conditional_t<std::is_void_v<Result>, absl::Status, absl::StatusOr<Result>> Guard(
    Body&& body) {
  try {
    if constexpr (std::is_void_v<Result>) {
      body();
      return absl::OkStatus();
    } else {
      return body();
    }
  } catch (const std::exception&) {
    return CurrentExceptionStatus();
  }
}

}  // namespace frit
