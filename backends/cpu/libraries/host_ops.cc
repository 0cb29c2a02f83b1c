// The CPU's calls for `frontend::HostOps`. Each op's API has the op's own name.

#include "frit/frontend/host_ops/host_ops.h"

#include "frit/backends/cpu/packed/experts.h"
#include "frit/backends/cpu/routines/host_op.h"
#include "frit/hlir/external_api_registry.h"

namespace frit::cpu {
namespace {

hlir::BuiltKernel Bind(const Op& op, const hlir::BuildOptions& options) {
  if (packed::CanMultiplyExperts(op))
    return packed::BuildExperts(op, packed::RoutinesFor(options.target), options);
  return routines::BuildHostOp(op, options.pool->num_threads());
}

const bool kRegistered = [] {
  for (const frontend::HostOp& op : frontend::HostOps()) {
    hlir::ExternalApiRegistry::Register(op.schema.name(), "cpu", op.schema.name());
    hlir::ExternalApiRegistry::RegisterBinder(op.schema.name(), "cpu", Bind);
  }
  return true;
}();

}  // namespace
}  // namespace frit::cpu
