// Primitives whose data decides where elements go.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "frit/ir/primitives/support.h"

namespace frit {
namespace {

using namespace primitives;

SymbolicType GatheredType(const Op& op) {
  const Value x = op["x"].value();
  const Values& indices = op["indices"].values();
  const Ints& axes = op["axes"].ints();
  Require(!indices.empty() && indices.size() == axes.size(), "needs one axis for each index");
  CheckAxes(axes, x.rank());
  for (Value index : indices) {
    Require(index.symbolic_type() == SymbolicType{DType::kI64, indices[0].sizes()},
            "indices must be i64 and of one shape, not ", index);
  }
  return {x.dtype(), Joined(indices[0].sizes(), Permute(x.sizes(), OtherAxes(axes, x.rank())))};
}

// With the indexed axes moved to the front, x is a list of rows, and each index picks one.
struct PickedRows {
  Ints order;
  Ints rows;
  int64_t row_size;
};

PickedRows PickRows(const Op& op, const Tensors& operands) {
  const Shape& shape = operands[0].shape();
  const Ints& axes = op["axes"].ints();
  const Ints others = OtherAxes(axes, std::ssize(shape));
  PickedRows picked{Joined(axes, others), Ints(operands[1].num_elements()),
                    NumElements(Permute(shape, others))};
  if (picked.row_size == 0) picked.rows.clear();
  for (size_t k = 0; k < axes.size(); ++k) {
    const int64_t size = shape[axes[k]];
    const Ints indices = operands[1 + k].ToInts();
    for (size_t i = 0; i < picked.rows.size(); ++i) {
      Require(indices[i] >= 0 && indices[i] < size, "index ", indices[i],
              " is out of range for an axis of size ", size);
      picked.rows[i] = picked.rows[i] * size + indices[i];
    }
  }
  return picked;
}

Tensors EvaluateGather(const Op& op, const Tensors& operands, EvaluationState&) {
  const auto [order, rows, row_size] = PickRows(op, operands);
  const Tensor x = Permuted(operands[0], order);
  const Tensor result(op.result().type());
  const int64_t bytes = row_size * ByteWidth(x.dtype());
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    std::memcpy(result.data() + i * bytes, x.data() + rows[i] * bytes, bytes);
  }
  return {result};
}

ScalarOp CombinerOf(const Op& op) {
  const std::string& combine = op["combine"].string();
  if (combine == "add") return ScalarOp::kAdd;
  if (combine == "mul") return ScalarOp::kMultiply;
  if (combine == "max") return ScalarOp::kMax;
  if (combine == "min") return ScalarOp::kMin;
  Require(combine == "assign", "'combine' must be assign, add, mul, max or min");
  return ScalarOp::kNone;
}

SymbolicTypes InferScatter(const Op& op) {
  CombinerOf(op);
  const SymbolicType wanted = GatheredType(op);
  const SymbolicType& updates = op["updates"].value().symbolic_type();
  Require(updates == wanted, "updates must be ", wanted, ", not ", updates);
  return {op.operand(0).symbolic_type()};
}

Tensors EvaluateScatter(const Op& op, const Tensors& operands, EvaluationState&) {
  const PickedRows picked = PickRows(op, operands);
  const Tensor x = Permuted(operands[0], picked.order);
  const ScalarOp combine = CombinerOf(op);
  return InWideType(x.dtype(), [&]<typename Wide>(Wide) {
    std::vector<Wide> result = Widen<Wide>(x);
    const std::vector<Wide> updates = Widen<Wide>(operands.back());
    for (int64_t i = 0; i < std::ssize(picked.rows); ++i) {
      Wide* row = result.data() + picked.rows[i] * picked.row_size;
      const Wide* update = updates.data() + i * picked.row_size;
      if (combine == ScalarOp::kNone) {
        std::copy_n(update, picked.row_size, row);
      } else {
        ApplyScalarOp(combine, row, update, picked.row_size, row);
        // Kernels have no wider place for an element between its updates.
        for (int64_t k = 0; IsHalf(x.dtype()) && k < picked.row_size; ++k) {
          row[k] = static_cast<Wide>(Scalar(row[k]).CastTo(x.dtype()).AsDouble());
        }
      }
    }
    return Tensors{Permuted(Narrow(x.type(), result), InversePermutation(picked.order))};
  });
}

SymbolicTypes InferArgsort(const Op& op) {
  CheckAxes({op["axis"].integer()}, op.operand(0).rank());
  return {{DType::kI64, op.operand(0).sizes()}};
}

Tensors EvaluateArgsort(const Op& op, const Tensors& operands, EvaluationState&) {
  const Ints axis = {op["axis"].integer()};
  const Ints order = Joined(OtherAxes(axis, operands[0].rank()), axis);
  const Tensor x = Permuted(operands[0], order);
  const int64_t length = x.shape().back();
  const bool descending = op["descending"].boolean();
  Ints result;
  InWideType(x.dtype(), [&]<typename Wide>(Wide) {
    const std::vector<Wide> values = Widen<Wide>(x);
    for (int64_t start = 0; start < std::ssize(values); start += length) {
      Ints row = Iota(length);
      std::stable_sort(row.begin(), row.end(), [&](int64_t first, int64_t second) {
        const Wide a = values[start + (descending ? second : first)];
        const Wide b = values[start + (descending ? first : second)];
        return a < b || (!std::isnan(a) && std::isnan(b));
      });
      result.insert(result.end(), row.begin(), row.end());
    }
  });
  return {Permuted(Narrow({DType::kI64, x.shape()}, result), InversePermutation(order))};
}

const bool kRegistered[] = {
    RegisterOp({.schema = "gather(Tensor x, Tensor[] indices, int[] axes)",
                .fusion_kind = FusionKind::kInjective,
                .evaluate = EvaluateGather,
                .infer_symbolic = [](const Op& op) { return SymbolicTypes{GatheredType(op)}; }}),
    RegisterOp({.schema = "scatter(Tensor x, Tensor[] indices, int[] axes, Tensor updates, "
                          "str combine='assign')",
                .evaluate = EvaluateScatter,
                .infer_symbolic = InferScatter}),
    RegisterOp({.schema = "argsort(Tensor x, int axis, bool descending=False)",
                .evaluate = EvaluateArgsort,
                .infer_symbolic = InferArgsort}),
};

Values Unified(Values indices) {
  Sizes shape;
  for (Value index : indices) {
    Require(IsInteger(index.dtype()), "an index must be an integer, not ", index);
    shape = BroadcastShapes(shape, index.sizes());
  }
  for (Value& index : indices) index = BroadcastTo(Cast(index, DType::kI64), shape);
  return indices;
}

}  // namespace

Value Gather(Value x, Values indices, Ints axes) {
  return Call(x.module(), kGather,
              {x, Unified(std::move(indices)), Normalized(std::move(axes), x.rank())});
}

Value Scatter(Value x, Values indices, Ints axes, Value updates, std::string_view combine) {
  if (IsHalf(x.dtype()) && combine != "assign") {
    return Cast(Scatter(Cast(x, DType::kF32), indices, axes, Cast(updates, DType::kF32), combine),
                x.dtype());
  }
  return Call(
      x.module(), kScatter,
      {x, Unified(std::move(indices)), Normalized(std::move(axes), x.rank()), updates, combine});
}

Value Argsort(Value x, int64_t axis, bool descending) {
  return Call(x.module(), kArgsort, {x, NormalizeAxis(axis, x.rank()), descending});
}

}  // namespace frit
