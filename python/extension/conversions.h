#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "frit/ir/error.h"

// In place of nanobind/stl/string.h, which takes only valid UTF-8. Paths come as `bytes`, and the
// names and messages that go back may quote a damaged file.
// NOLINTBEGIN(readability-identifier-naming): nanobind chooses these names.
template <>
struct nanobind::detail::type_caster<std::string> {
  NB_TYPE_CASTER(std::string, const_name("str"))

  bool from_python(handle source, uint8_t, cleanup_list*) noexcept {
    const object encoded =
        PyBytes_Check(source.ptr()) ? borrow(source) : steal(PyUnicode_AsUTF8String(source.ptr()));
    if (!encoded.is_valid()) {
      PyErr_Clear();
      return false;
    }
    value.assign(PyBytes_AsString(encoded.ptr()), PyBytes_Size(encoded.ptr()));
    return true;
  }

  static handle from_cpp(const std::string& text, rv_policy, cleanup_list*) noexcept {
    return PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace");
  }
};
// NOLINTEND(readability-identifier-naming)

// How values pass between Python and C++. Every file that converts one must include this header.
namespace frit::python {

namespace nb = nanobind;

inline nb::bytes BytesOf(std::string_view contents) {
  return nb::bytes(contents.data(), contents.size());
}

// As nb::cast, whose error would not say which value is wrong.
template <typename T>
T Cast(nb::handle object, std::string_view name) {
  T value{};
  Require(nb::try_cast(object, value), "'", name, "' is out of range, or has the wrong type");
  return value;
}

template <typename T>
T Attribute(nb::handle object, const char* name) {
  return Cast<T>(object.attr(name), name);
}

// A switch may also be None, 0 or 1.
template <>
inline bool Attribute<bool>(nb::handle object, const char* name) {
  return static_cast<bool>(nb::bool_(object.attr(name)));
}

}  // namespace frit::python
