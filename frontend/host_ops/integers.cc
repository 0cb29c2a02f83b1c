// Ops on the bits of numbers.

#include <algorithm>
#include <numeric>

#include "frit/frontend/host_ops/families.h"

namespace frit::frontend {
namespace {

SymbolicTypes InferBitcast(const Op& op) {
  const Value x = op.operand(0);
  SymbolicType type{op["dtype"].dtype(), x.sizes()};
  const int64_t from = ByteWidth(x.dtype());
  const int64_t to = ByteWidth(type.dtype);
  if (from == to) return {type};
  Require(x.rank() > 0 && x.dim(-1) * from % to == 0, "cannot read ", x, " as ", type.dtype);
  type.shape.back() = x.dim(-1) * from / to;
  return {type};
}

HostWork PlanBitcast(const Op& op) {
  return {op.result().type().num_bytes(), 1,
          [is_bool = op.result().dtype() == DType::kBool](HostBuffers buffers, int64_t first,
                                                          int64_t end) {
            std::copy(buffers[0] + first, buffers[0] + end, buffers[1] + first);
            // Kernels rely on a bool being 0 or 1.
            for (int64_t k = first; is_bool && k < end; ++k)
              buffers[1][k] = std::min(buffers[1][k], std::byte{1});
          }};
}

SymbolicTypes InferGcd(const Op& op) {
  const SymbolicType type{DType::kI64, op.operand(0).sizes()};
  for (Value operand : op.operands()) RequireType("each operand", operand, type);
  return {type};
}

HostWork PlanGcd(const Op& op) {
  return {op.result().num_elements(), 64, [](HostBuffers buffers, int64_t first, int64_t end) {
            const auto size = [](int64_t x) { return x < 0 ? -static_cast<uint64_t>(x) : x; };
            for (int64_t k = first; k < end; ++k) {
              As<uint64_t>(buffers[2])[k] =
                  std::gcd(size(As<int64_t>(buffers[0])[k]), size(As<int64_t>(buffers[1])[k]));
            }
          }};
}

}  // namespace

std::vector<HostOp> IntegerOps() {
  return {{"bitcast(Tensor x, DType dtype)", InferBitcast, PlanBitcast},
          {"gcd(Tensor x, Tensor y)", InferGcd, PlanGcd}};
}

}  // namespace frit::frontend
