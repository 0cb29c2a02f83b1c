#pragma once

#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <concepts>
#include <optional>
#include <string>
#include <tuple>
#include <typeinfo>
#include <utility>
#include <vector>

#include "frit/ir/error.h"
#include "frit/ir/process/fork.h"
#include "frit/ir/process/interruption.h"

// Makes C++ functions callable from Python. The binding libraries need a stable ABI newer than
// Python 3.11's.
namespace frit::python {

// Thrown when Python's own exception is set.
struct PythonError {};

// A reference that is owned. It must be dropped with the GIL held.
class Object {
 public:
  Object() = default;
  // Takes the result of a call to Python, and throws if that failed.
  explicit Object(PyObject* owned) : pointer_(owned) {
    if (owned == nullptr) throw PythonError();
  }
  Object(Object&& other) noexcept : pointer_(other.Release()) {}
  Object& operator=(Object&& other) noexcept {
    std::swap(pointer_, other.pointer_);
    return *this;
  }
  ~Object() { Py_XDECREF(pointer_); }

  static Object Share(PyObject* borrowed) { return Object(Py_XNewRef(borrowed)); }
  // Takes the result of a call whose failure does not matter.
  static Object OrNull(PyObject* owned) {
    if (owned == nullptr) PyErr_Clear();
    return owned == nullptr ? Object() : Object(owned);
  }

  PyObject* get() const { return pointer_; }
  PyObject* Release() { return std::exchange(pointer_, nullptr); }

 private:
  PyObject* pointer_ = nullptr;
};

// To Python it is `bytes`, and a std::string is `str`.
struct Bytes {
  std::string contents;
};

template <typename T, template <typename...> typename Template>
inline constexpr bool kIsA = false;
template <template <typename...> typename Template, typename... Parameters>
inline constexpr bool kIsA<Template<Parameters...>, Template> = true;

template <typename T>
T Checked(T result) {
  if (PyErr_Occurred() != nullptr) throw PythonError();
  return result;
}

// A type with no counterpart in Python comes as a reference to what a capsule holds.
template <typename T>
decltype(auto) FromPython(PyObject* object) {
  if constexpr (std::same_as<T, PyObject*>) {
    return object;
  } else if constexpr (std::same_as<T, bool>) {
    return Checked(PyObject_IsTrue(object)) == 1;
  } else if constexpr (std::same_as<T, uint64_t>) {
    return Checked<T>(PyLong_AsUnsignedLongLongMask(object));
  } else if constexpr (std::same_as<T, int64_t>) {
    return Checked<T>(PyLong_AsLongLong(object));
  } else if constexpr (std::same_as<T, double>) {
    return Checked(PyFloat_AsDouble(object));
  } else if constexpr (std::same_as<T, std::string>) {
    const Object bytes =
        PyBytes_Check(object) ? Object::Share(object) : Object(PyUnicode_AsUTF8String(object));
    return std::string(PyBytes_AsString(bytes.get()), PyBytes_Size(bytes.get()));
  } else if constexpr (kIsA<T, std::optional>) {
    return object == Py_None ? T() : T(FromPython<typename T::value_type>(object));
  } else if constexpr (kIsA<T, std::vector>) {
    // Only what a list or a tuple holds outlives this call.
    const bool is_list = PyList_Check(object);
    const Py_ssize_t size = Checked(is_list ? PyList_Size(object) : PyTuple_Size(object));
    T items;
    items.reserve(size);
    for (Py_ssize_t index = 0; index < size; ++index) {
      items.push_back(FromPython<typename T::value_type>(is_list ? PyList_GetItem(object, index)
                                                                 : PyTuple_GetItem(object, index)));
    }
    return items;
  } else {
    return *static_cast<T*>(Checked(PyCapsule_GetPointer(object, typeid(T).name())));
  }
}

template <typename T>
T Attribute(PyObject* object, const char* name) {
  return FromPython<T>(Object(PyObject_GetAttrString(object, name)).get());
}

template <typename T>
Object ToPython(T value) {
  if constexpr (std::same_as<T, bool>) {
    return Object(PyBool_FromLong(value));
  } else if constexpr (std::integral<T>) {
    return Object(PyLong_FromLongLong(value));
  } else if constexpr (std::same_as<T, double>) {
    return Object(PyFloat_FromDouble(value));
  } else if constexpr (std::same_as<T, std::string>) {
    return Object(PyUnicode_DecodeUTF8(value.data(), std::ssize(value), "backslashreplace"));
  } else if constexpr (std::same_as<T, Bytes>) {
    return Object(PyBytes_FromStringAndSize(value.contents.data(), std::ssize(value.contents)));
  } else if constexpr (kIsA<T, std::optional>) {
    return value ? ToPython(*std::move(value)) : Object::Share(Py_None);
  } else if constexpr (kIsA<T, std::vector>) {
    Object list(PyList_New(0));
    for (auto& item : value) Checked(PyList_Append(list.get(), ToPython(std::move(item)).get()));
    return list;
  } else if constexpr (kIsA<T, std::tuple>) {
    return std::apply(
        [](auto&... items) {
          return Object(PyTuple_Pack(sizeof...(items), ToPython(std::move(items)).get()...));
        },
        value);
  } else {
    return Object(PyCapsule_New(new T(std::move(value)), typeid(T).name(), [](PyObject* capsule) {
      // An exception may be set meanwhile.
      delete static_cast<T*>(PyCapsule_GetPointer(capsule, typeid(T).name()));
    }));
  }
}

inline void Reacquire(PyThreadState* thread) {
  // While Python exits, this ends a daemon thread by unwinding it, which must not go on to drop
  // references without the GIL.
  try {
    PyEval_RestoreThread(thread);
  } catch (...) {
    for (;;) pause();
  }
}

// Whether a signal's handler raised an exception. Python runs them only on its main thread.
inline bool HandleSignals(PyThreadState* thread) {
  if (syscall(SYS_gettid) != getpid()) return false;
  Reacquire(thread);
  const bool has_raised = PyErr_CheckSignals() != 0;
  PyEval_SaveThread();
  return has_raised;
}

// Signals' handlers run meanwhile, and one that raises, as on Ctrl-C, stops `body`.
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
  if (interruption.has_happened()) throw PythonError();
  return OrThrow(std::move(result));
}

// Sets the Python exception that stands for the status.
void Raise(const absl::Status& status);

template <typename Result, typename... Parameters, size_t... kIndices>
Object Invoke(Result (*function)(Parameters...), [[maybe_unused]] PyObject* const* arguments,
              std::index_sequence<kIndices...>) {
  const auto call = [&] {
    return function(FromPython<std::remove_cvref_t<Parameters>>(arguments[kIndices])...);
  };
  if constexpr (std::is_void_v<Result>) {
    call();
    return Object::Share(Py_None);
  } else {
    return ToPython(call());
  }
}

template <typename Result, typename... Parameters>
constexpr size_t Arity(Result (*)(Parameters...)) {
  return sizeof...(Parameters);
}

template <auto kFunction>
PyObject* Entry(PyObject*, PyObject* const* arguments, Py_ssize_t count) {
  constexpr size_t kArity = Arity(kFunction);
  try {
    Require(count == kArity, "expected ", kArity, " arguments, not ", count);
    return Invoke(kFunction, arguments, std::make_index_sequence<kArity>()).Release();
  } catch (const PythonError&) {
    return nullptr;
  } catch (const std::exception&) {
    Raise(CurrentExceptionStatus());
    return nullptr;
  }
}

template <auto kFunction>
PyMethodDef Function(const char* name) {
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(Entry<kFunction>)),
          METH_FASTCALL, nullptr};
}

}  // namespace frit::python
