#include "frit/ir/error.h"

namespace frit {

Error Error::Within(std::string_view context) const {
  return Error(absl::Status(status_.code(), absl::StrCat(context, ": ", status_.message())));
}

void Throw(absl::StatusCode code, const std::string& message) {
  throw Error(absl::Status(code, message));
}

void OrThrow(const absl::Status& status) {
  if (!status.ok()) throw Error(status);
}

absl::Status CurrentExceptionStatus() {
  try {
    throw;
  } catch (const Error& error) {
    return error.status();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of memory");
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

}  // namespace frit
