#pragma once

#include <nanobind/nanobind.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <utility>

#include "frit/ir/error.h"
#include "frit/ir/process/fork.h"
#include "frit/ir/process/interruption.h"

// Running without Python's global interpreter lock, while Ctrl-C, forks and exiting still work.
namespace frit::python {

// Makes a call of Python's C API that may wait for the GIL, as any Python code may. While Python
// exits, that ends a daemon thread by unwinding it, which would drop references without the GIL and
// abort in nanobind. Such a thread sleeps here instead, until the process is gone.
template <typename Call>
auto SleepIfPythonExits(Call call) {
  try {
    return call();
  } catch (...) {
    for (;;) pause();
  }
}

// Calls a function that is written in Python. The arguments are Python's objects.
template <typename... Arguments>
nanobind::object CallPython(nanobind::handle function, const Arguments&... arguments) {
  PyObject* const result = SleepIfPythonExits(
      [&] { return PyObject_CallFunctionObjArgs(function.ptr(), arguments.ptr()..., nullptr); });
  if (result == nullptr) throw nanobind::python_error();
  return nanobind::steal(result);
}

// Calls `body` with the GIL, on any thread.
template <typename Body>
void WithGil(Body body) {
  const PyGILState_STATE state = SleepIfPythonExits(PyGILState_Ensure);
  const absl::Status status = Guard(body);
  PyGILState_Release(state);
  OrThrow(status);
}

inline void Reacquire(PyThreadState* thread) {
  SleepIfPythonExits([thread] { PyEval_RestoreThread(thread); });
}

// Whether a signal's handler raised an exception. Python runs handlers only on its main thread.
inline bool HandleSignals(PyThreadState* thread) {
  if (syscall(SYS_gettid) != getpid()) return false;
  Reacquire(thread);
  const bool has_raised = PyErr_CheckSignals() != 0;
  PyEval_SaveThread();
  return has_raised;
}

// Calls `body` with the GIL released. Signal handlers still run, and one that raises an exception,
// as on Ctrl-C, stops `body`.
template <typename Body>
auto WithoutGil(Body body) {
  PyThreadState* const thread = PyEval_SaveThread();
  const auto should_stop = [thread] { return HandleSignals(thread); };
  const Interruption interruption(should_stop);
  auto result = [&] {
    const DelayForks delay;
    return Guard(body);
  }();
  Reacquire(thread);
  if (interruption.has_happened()) throw nanobind::python_error();
  return OrThrow(std::move(result));
}

}  // namespace frit::python
