// Products that are other ways to ask for a multiplication or a matmul, and those of experts.

#include <algorithm>

#include "frit/frontend/host_ops/host_ops.h"
#include "frit/frontend/ops/numbers.h"
#include "frit/frontend/ops/support.h"

namespace frit::aten {
namespace {

Value Times(Value x, Value y) { return Aten("mul.Tensor", {x, y}); }

// beta * self + alpha * product. A beta of 0 drops even a NaN.
// The product is of the widened factors, since `alpha` may bring it back into their range.
Value AddedTo(const Op& op, Value product) {
  const DType dtype = ResultType({op.operand(0), op.operand(1), op.operand(2)});
  product = Cast(product, OpMath(dtype));
  const Value self = BroadcastTo(Cast(op["self"].value(), product.dtype()), product.sizes());
  product = ScaledWithin(product, op, "alpha", product.dtype());
  return Cast(
      op["beta"].real() == 0 ? product : ScaledWithin(self, op, "beta", product.dtype()) + product,
      dtype);
}

Value Inner(const Op& op) {
  const Value x = op.operand(0), y = op.operand(1);
  if (x.rank() == 0 || y.rank() == 0) return Times(x, y);
  return Aten("tensordot.default", {x, y, Ints{-1}, Ints{-1}});
}

Value Kronecker(const Op& op) {
  const int64_t rank = std::max(op.operand(0).rank(), op.operand(1).rank());
  Sizes outer;
  Sizes inner;
  Sizes merged;
  for (int64_t axis = -rank; axis < 0; ++axis) {
    const auto size = [&](Value x) { return x.rank() < -axis ? 1 : x.dim(axis); };
    outer.insert(outer.end(), {size(op.operand(0)), 1});
    inner.insert(inner.end(), {1, size(op.operand(1))});
    merged.push_back(size(op.operand(0)) * size(op.operand(1)));
  }
  return Reshape(Times(Reshape(op.operand(0), outer), Reshape(op.operand(1), inner)), merged);
}

Value Cross(const Op& op) {
  const Value x = Widen(op.operand(0)), y = Widen(op.operand(1));
  const int64_t axis = op["dim"].is_none()
                           ? std::ranges::find(x.sizes(), Size(3)) - x.sizes().begin()
                           : NormalizeAxis(op["dim"].integer(), x.rank());
  Require(x.rank() == y.rank() && axis < x.rank() && x.dim(axis) == 3 && y.dim(axis) == 3,
          "needs an axis of three in both ", x, " and ", y);
  const auto next = [&](Value z, int64_t step) {
    return Aten("roll.default", {z, Ints{-step}, Ints{axis}});
  };
  return Cast(next(x, 1) * next(y, 2) - next(x, 2) * next(y, 1), op.operand(0).dtype());
}

Value Bilinear(const Op& op) {
  const Value y = Aten("einsum.default", {"...i,oij,...j->...o",
                                          Values{op.operand(0), op.operand(2), op.operand(1)}});
  return op["bias"].is_none() ? y : Aten("add.Tensor", {y, op["bias"]});
}

// What autograd traces `bilinear` and its gradients as.
Value Trilinear(const Op& op) {
  Values factors;
  for (int index = 0; index < 3; ++index) {
    Value x = op.operand(index);
    Ints added = op.arguments()[3 + index].ints();
    std::ranges::sort(added);
    for (int64_t axis : added) x = Aten("unsqueeze.default", {x, axis});
    factors.push_back(Widen(x));
  }
  Require(factors[0].rank() <= 26, "takes at most 26 axes");
  const auto letters = [](const Ints& axes) {
    std::string text;
    for (int64_t axis : axes) text += static_cast<char>('a' + axis);
    return text;
  };
  const std::string all = letters(Iota(factors[0].rank()));
  const Ints kept = OtherAxes(AxesOf(factors[0], op["sumdim"].ints()), factors[0].rank());
  return Cast(
      Aten("einsum.default", {absl::StrCat(all, ",", all, ",", all, "->", letters(kept)), factors}),
      op.operand(0).dtype());
}

// In the order that takes the fewest multiplications.
Value MultiDot(const Op& op) {
  constexpr int kMostFactors = 256;
  const int count = op.num_operands();
  Require(count >= 2 && count <= kMostFactors, "needs from 2 to 256 tensors");
  std::vector<double> edges;
  for (int index = 0; index < count; ++index) {
    const Value x = op.operand(index);
    Require(x.rank() == 2 || (x.rank() == 1 && index % (count - 1) == 0), "needs matrices, not ",
            x);
    if (index == 0) edges.push_back(x.rank() == 1 ? 1 : static_cast<double>(x.dim(0).estimate()));
    edges.push_back(x.rank() == 1 && index > 0 ? 1 : static_cast<double>(x.dim(-1).estimate()));
  }
  // For the factors from `first` to `last`: the least cost, and the last factor of the left part.
  std::vector best(count, std::vector<std::pair<double, int>>(count));
  for (int first = count - 1; first >= 0; --first) {
    for (int last = first + 1; last < count; ++last) {
      best[first][last] = {kInfinity, first};
      for (int cut = first; cut < last; ++cut) {
        const double cost = best[first][cut].first + best[cut + 1][last].first +
                            edges[first] * edges[cut + 1] * edges[last + 1];
        best[first][last] = std::min(best[first][last], {cost, cut});
      }
    }
  }
  const auto product = [&](const auto& self, int first, int last) -> Value {
    if (first == last) return op.operand(first);
    const int cut = best[first][last].second;
    return Aten("matmul.default", {self(self, first, cut), self(self, cut + 1, last)});
  };
  return product(product, 0, count - 1);
}

Value Vandermonde(const Op& op) {
  const Value x = AtLeast1d(op["x"].value());
  const Size count = op["N"].is_none() ? x.dim(-1) : op["N"].size();
  Require(count > 1, "'N' must be at least 2");
  const Value copies = BroadcastTo(Unsqueeze(x, x.rank()), Joined(x.sizes(), {count - 1}));
  return PadOrCrop(Aten("cumprod.default", {copies, -1}), {1}, {0}, 1);
}

// `offs` has the end of each group: of x's rows, or for two matrices of the depth.
Value GroupedProduct(const Op& op) {
  const Value x = op.operand(0), y = op.operand(1);
  const Value ends = op["offs"].value();
  if (!Optional(op, "bias").is_none()) Unsupported("it has a bias");
  if (!ends) return Aten("bmm.default", {x, y});
  const auto multiply = [&](std::string_view name, Value left, Value right) {
    return Cast(Call(op.module(), name, {Widen(left), right, Cast(ends, DType::kI64)}), x.dtype());
  };
  if (x.rank() == 2 && y.rank() == 2)
    return multiply(frontend::kExpertMatmulGradient, Transpose(x, {1, 0}), Widen(y));
  if (x.rank() == 2) return multiply(frontend::kExpertMatmul, x, SwapAxes(y, -1, -2));
  return Transpose(multiply(frontend::kExpertMatmul, Transpose(y, {1, 0}), x), {1, 0});
}

const bool kRegistered = [] {
  Define("addbmm.default(Tensor self, Tensor batch1, Tensor batch2, Scalar beta=1, Scalar alpha=1)",
         [](const Op& op) {
           return AddedTo(
               op, Aten("einsum.default",
                        {"bik,bkj->ij", Values{Widen(op.operand(1)), Widen(op.operand(2))}}));
         });
  Define("addr.default(Tensor self, Tensor vec1, Tensor vec2, Scalar beta=1, Scalar alpha=1)",
         [](const Op& op) {
           return AddedTo(op, Aten("outer.default", {Widen(op.operand(1)), Widen(op.operand(2))}));
         });
  Define("vdot.default(Tensor self, Tensor other)",
         [](const Op& op) { return Aten("dot.default", op.arguments()); });
  Define("linalg_vecdot.default(Tensor x, Tensor y, int dim=-1)", [](const Op& op) {
    const Value products = Widen(op.operand(0)) * Widen(op.operand(1));
    return Cast(Sum(products, ReducedAxes(products, op["dim"])), op.operand(0).dtype());
  });
  Define("inner.default(Tensor self, Tensor other)", Inner);
  Define("kron.default(Tensor self, Tensor other)", Kronecker);
  Define("cross.default(Tensor self, Tensor other, int? dim=None)", Cross);
  Define("linalg_cross.default(Tensor self, Tensor other, int dim=-1)", Cross);
  Define("trace.default(Tensor self)", [](const Op& op) {
    Require(op.operand(0).rank() == 2, "needs a matrix, not ", op.operand(0));
    return Aten("sum.default", {Diagonal(op.operand(0), 0, 0, 1)});
  });
  Define("bilinear.default(Tensor input1, Tensor input2, Tensor weight, Tensor? bias=None)",
         Bilinear);
  Define(
      "_trilinear.default(Tensor i1, Tensor i2, Tensor i3, int[] expand1, int[] expand2, int[] "
      "expand3, int[] sumdim, int unroll_dim=1)",
      Trilinear);
  Define("linalg_multi_dot.default(Tensor[] tensors)", MultiDot);
  Define("linalg_vander.default(Tensor x, int? N=None)", Vandermonde);
  Define(
      "_grouped_mm.default(Tensor self, Tensor mat2, Tensor? offs=None, Tensor? bias=None, DType? "
      "out_dtype=None)",
      GroupedProduct);
  // What transformers exports in its place, except for bf16.
  Define("transformers.grouped_mm_fallback.default(Tensor input, Tensor weight, Tensor offs)",
         GroupedProduct);
  return true;
}();

}  // namespace
}  // namespace frit::aten
