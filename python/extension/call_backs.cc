#include "frit/python/extension/call_backs.h"

#include <string>

#include "frit/frontend/host_ops/host_ops.h"
#include "frit/python/extension/gil.h"

namespace frit::python {
namespace {

// Never released, since Python may be gone before this library's destructors run.
nb::handle handler;

nb::object ByPosition(const Tensors& tensors) {
  NamedTensors named;
  for (const Tensor& tensor : tensors) named.emplace(absl::StrCat(named.size()), tensor);
  return nb::cast(std::move(named));
}

void CallBack(const std::string& name, const std::string& arguments, const Tensors& operands,
              const Tensors& results) {
  WithGil([&] {
    const nb::object failure = CallPython(handler, nb::cast(name), nb::cast(arguments),
                                          ByPosition(operands), ByPosition(results));
    if (!failure.is_none()) Fail(name, ": ", nb::cast<std::string>(failure));
  });
}

}  // namespace

void SetCallBack(const nb::callable& function) {
  handler = function.inc_ref();
  frontend::SetCallBack(CallBack);
}

}  // namespace frit::python
