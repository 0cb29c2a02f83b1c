// The op by which a user's own code runs inside a program.

#include <atomic>

#include "frit/frontend/host_ops/families.h"

namespace frit::frontend {
namespace {

std::atomic<CallBack> handler;

SymbolicTypes Infer(const Op& op) {
  const Sizes sizes = op["sizes"].sizes();
  Require(op["ranks"].ints().size() == op["dtypes"].strings().size(),
          "needs a rank for each dtype");
  SymbolicTypes types;
  auto next = sizes.begin();
  for (const int64_t rank : op["ranks"].ints()) {
    const std::optional<DType> dtype = ParseDType(op["dtypes"].strings()[types.size()]);
    if (!dtype || rank < 0 || rank > sizes.end() - next)
      Fail("result ", types.size(), " has no type");
    types.emplace_back(*dtype, Sizes(next, next + rank));
    next += rank;
  }
  return types;
}

Tensors ViewsOf(const Types& types, std::byte* const* buffers) {
  Tensors tensors;
  for (const TensorType& type : types) tensors.emplace_back(type, buffers[tensors.size()], nullptr);
  return tensors;
}

HostWork Plan(const Op& op) {
  const CallBack call_back = handler;
  if (call_back == nullptr)
    Unsupported(op["name"].string(), " is a call back into PyTorch, which only Python can make");
  return {.run = [call_back, name = op["name"].string(), arguments = op["arguments"].string(),
                  operands = TypesOf(op.operands()),
                  results = TypesOf(op.results())](HostBuffers buffers, int64_t, int64_t) {
    call_back(name, arguments, ViewsOf(operands, buffers.tensors),
              ViewsOf(results, buffers.tensors + operands.size()));
  }};
}

}  // namespace

void SetCallBack(CallBack call_back) { handler = call_back; }

// It may be random or keep a count, so no pass folds or merges it.
std::vector<HostOp> CallBackOps() {
  return {
      {"call_back(Tensor[] operands, str name, str arguments, str[] dtypes, int[] ranks, int[] "
       "sizes)",
       Infer, Plan, nullptr, kHasEffects}};
}

}  // namespace frit::frontend
