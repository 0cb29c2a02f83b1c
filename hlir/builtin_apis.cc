#include "frit/hlir/builtin_apis.h"

#include <algorithm>

#include "frit/ir/primitives/views.h"
#include "frit/ir/strided/view.h"
#include "frit/ir/tensor/elements.h"

namespace frit::hlir {

std::optional<Size> ContiguousOffset(const Op& op) {
  if (!op.Has(kMovesElements) || op.def().is_composite()) return std::nullopt;
  if (op.result().is_empty() || op.def().name() == kReshape) return 0;
  const std::optional<SymbolicView> view = ViewThrough(op, DenseView(op.operand(0).sizes()));
  return view && IsContiguous(*view) ? std::optional(view->offset) : std::nullopt;
}

std::optional<uint8_t> RepeatedByte(const Op& op) {
  if (op.def().name() != kFillConstant) return std::nullopt;
  const DType dtype = op.result().dtype();
  alignas(8) uint8_t bytes[8];
  StoreScalar(FillerOf(op), dtype, bytes);
  if (std::count(bytes, bytes + ByteWidth(dtype), bytes[0]) != ByteWidth(dtype))
    return std::nullopt;
  return bytes[0];
}

}  // namespace frit::hlir
