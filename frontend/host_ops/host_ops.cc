#include "frit/frontend/host_ops/host_ops.h"

#include <algorithm>

#include "frit/frontend/host_ops/families.h"

namespace frit::frontend {
namespace {

Tensors Evaluate(const HostOp& host_op, const Op& op, const Tensors& operands) {
  Tensors all;
  // A weight that is mapped from a file may be unaligned.
  for (const Tensor& operand : operands) {
    const bool is_aligned =
        reinterpret_cast<uintptr_t>(operand.data()) % ByteWidth(operand.dtype()) == 0;
    all.push_back(is_aligned ? operand : operand.Clone());
  }
  Tensors results;
  for (Value result : op.results()) all.push_back(results.emplace_back(result.type()));
  if (std::ranges::all_of(op.results(), &Value::is_empty)) return results;
  std::vector<std::byte*> buffers;
  for (const Tensor& tensor : all) buffers.push_back(tensor.data());
  const HostWork work = host_op.plan(op);
  const Tensor scratch({DType::kU8, {work.scratch_bytes}});
  work.run({buffers.data(), scratch.data()}, 0, work.num_items);
  return results;
}

const bool kRegistered = [] {
  for (const HostOp& host_op : HostOps()) {
    RegisterOp(
        {.schema = host_op.schema,
         .traits = host_op.traits,
         .evaluate = [&host_op](const Op& op, const Tensors& operands,
                                EvaluationState&) { return Evaluate(host_op, op, operands); },
         .decompose = host_op.decompose,
         .infer_symbolic = host_op.infer});
  }
  return true;
}();

}  // namespace

const std::vector<HostOp>& HostOps() {
  static const auto* all = [] {
    auto* ops = new std::vector<HostOp>;
    for (const auto family : {SelectionOps, DetectionOps, ExpertOps, IntegerOps, SpecialFunctionOps,
                              FourierOps, FactorizationOps, SpectralOps, CallBackOps}) {
      std::ranges::move(family(), std::back_inserter(*ops));
    }
    return ops;
  }();
  return *all;
}

const HostOp* FindHostOp(const Op& op) {
  const auto found = std::ranges::find(
      HostOps(), op.def().name(), [](const HostOp& each) -> auto& { return each.schema.name(); });
  return found == HostOps().end() ? nullptr : &*found;
}

}  // namespace frit::frontend
