#pragma once

#include <vector>

#include "frit/frontend/host_ops/host_ops.h"
#include "frit/ir/primitives/support.h"

// What the files of host ops share.
namespace frit::frontend {

std::vector<HostOp> SelectionOps();
std::vector<HostOp> DetectionOps();
std::vector<HostOp> ExpertOps();
std::vector<HostOp> IntegerOps();
std::vector<HostOp> SpecialFunctionOps();
std::vector<HostOp> FourierOps();
std::vector<HostOp> FactorizationOps();
std::vector<HostOp> SpectralOps();
std::vector<HostOp> CallBackOps();

template <typename T>
T* As(std::byte* buffer) {
  return reinterpret_cast<T*>(buffer);
}

// The sizes before the last `count` axes.
inline Sizes LeadingSizes(Value x, int64_t count) {
  Require(x.rank() >= count, "needs at least ", count, " axes, not ", x);
  return Sizes(x.sizes().begin(), x.sizes().end() - count);
}

inline int64_t NumLeading(Value x, int64_t count) {
  return NumElements(LeadingSizes(x, count)).Pin();
}

inline void RequireType(std::string_view what, Value x, const SymbolicType& wanted) {
  Require(x.symbolic_type() == wanted, what, " must be ", wanted, ", not ", x);
}

inline DType RequireF32OrF64(Value x) {
  Require(x.dtype() == DType::kF32 || x.dtype() == DType::kF64, "takes f32 or f64, not ", x);
  return x.dtype();
}

}  // namespace frit::frontend
