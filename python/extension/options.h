#pragma once

#include <memory>

#include "frit/compiler/create_model.h"
#include "frit/python/extension/conversions.h"

// Each reads the `Options` of frit/_options.py.
namespace frit::python {

Target TargetFrom(nb::handle options);
passes::OptimizeOptions PassesFrom(nb::handle options);
std::shared_ptr<runtime::ThreadPool> PoolFrom(nb::handle options);
std::string CacheDirFrom(nb::handle options);
CompileOptions CompileOptionsFrom(nb::handle options);
ModelOptions ModelOptionsFrom(nb::handle options);

}  // namespace frit::python
