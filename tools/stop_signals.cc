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
  // A terminal that closes, and what schedulers and limits send as a warning.
  for (const int signal : {SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU, SIGPWR}) {
    struct sigaction present = {};
    sigaction(signal, nullptr, &present);
    // Under nohup it is ignored, and stays so.
    if (present.sa_handler == SIG_DFL) Catch(signal);
  }
  // A closed pipe costs only the log.
  std::signal(SIGPIPE, SIG_IGN);
}

bool WasAskedToStop() { return was_asked; }

}  // namespace frit::tools
