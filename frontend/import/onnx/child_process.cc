#include "frit/frontend/import/onnx/child_process.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "absl/cleanup/cleanup.h"
#include "frit/ir/error.h"

namespace frit::onnx_import {
namespace {

void Check(bool succeeded) {
  if (!succeeded) OrThrow(absl::ErrnoToStatus(errno, "cannot start a process"));
}

[[noreturn]] void RunChild(int file, int64_t seconds, absl::FunctionRef<std::string()> work) {
  for (int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGALRM})
    std::signal(signal, SIG_DFL);
  const rlimit time{static_cast<rlim_t>(seconds), static_cast<rlim_t>(seconds)};
  const rlimit no_core{};
  setrlimit(RLIMIT_CPU, &time);
  setrlimit(RLIMIT_CORE, &no_core);
  // Another thread may have held a lock at the fork.
  alarm(60 + 10 * seconds);
  const absl::StatusOr<std::string> result = Guard(work);
  // The size goes last, so the parent needs no exit status, which its host may have taken.
  const int64_t size = result.ok() ? std::ssize(*result) : 0;
  const bool is_written = result.ok() && pwrite(file, result->data(), size, sizeof size) == size &&
                          pwrite(file, &size, sizeof size, 0) > 0;
  _exit(is_written ? 0 : 1);
}

}  // namespace

std::optional<std::string> InChildProcess(int64_t seconds, absl::FunctionRef<std::string()> work) {
  const int file = memfd_create("frit", MFD_CLOEXEC);
  Check(file >= 0);
  const absl::Cleanup closer = [file] { close(file); };
  const pid_t child = fork();
  Check(child >= 0);
  if (child == 0) RunChild(file, seconds, work);
  while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) continue;

  int64_t size = 0;
  if (pread(file, &size, sizeof size, 0) <= 0 || size == 0) return std::nullopt;
  std::string result(size, '\0');
  if (pread(file, result.data(), size, sizeof size) != size) return std::nullopt;
  return result;
}

}  // namespace frit::onnx_import
