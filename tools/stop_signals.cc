#include "frit/tools/stop_signals.h"

#include <atomic>
#include <csignal>
#include <initializer_list>

namespace frit::tools {
namespace {

std::atomic<bool> was_asked = false;

void Catch(int signal) {
  std::signal(signal, [](int) { was_asked = true; });
}

}  // namespace

void CatchStopSignals() {
  for (const int signal : {SIGINT, SIGTERM}) Catch(signal);
  // A terminal sends the first when it closes. Job schedulers and resource limits send the others
  // as a warning.
  for (const int signal : {SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU, SIGPWR}) {
    struct sigaction present = {};
    sigaction(signal, nullptr, &present);
    // A signal that is being ignored, as under nohup, stays ignored.
    if (present.sa_handler == SIG_DFL) Catch(signal);
  }
  // Training goes on if the reader of its log closes the pipe.
  std::signal(SIGPIPE, SIG_IGN);
}

bool WasAskedToStop() { return was_asked; }

}  // namespace frit::tools
