// Rules for factorisations and solvers. Where a factor is not unique they make PyTorch's choice.

#include "frit/frontend/autodiff/partial_rules.h"
#include "frit/frontend/autodiff/rules.h"
#include "frit/frontend/host_ops/host_ops.h"
#include "frit/frontend/ops/matrices.h"

namespace frit::frontend {
namespace {

using aten::AsColumn;
using aten::AsRow;
using aten::Columns;
using aten::IdentityLike;
using aten::Lower;
using aten::LuFactors;
using aten::Rows;
using aten::SolveTriangular;
using aten::SolveTriangularFromRight;
using aten::Transposed;
using aten::Upper;

Value OrZeros(Value g, Value like) { return g ? g : ZerosLike(like); }
Value Skew(Value x) { return x - Transposed(x); }
// Its lower triangle, with the mirror image of that above.
Value Mirrored(Value x) { return Lower(x) + Transposed(Lower(x, -1)); }

Values Cholesky(const Op& op, const Values& g) {
  const Value turned = Transposed(op.result(0));
  const Value inner = SolveTriangular(turned, aten::kUpper, 0.5 * Mirrored(Matmul(turned, g[0])));
  return {SolveTriangularFromRight(op.result(0), aten::kLower, inner)};
}

Values TriangularSolution(const Op& op, const Values& g) {
  const bool is_upper = op["upper"].boolean();
  const int64_t skipped = op["unit"].boolean() ? 1 : 0;
  const Value of_b =
      Call(op.module(), kSolveTriangular, {Transposed(op.operand(0)), g[0], !is_upper, op["unit"]});
  const Value of_a = -Matmul(of_b, op.result(), false, true);
  return {is_upper ? Upper(of_a, skipped) : Lower(of_a, -skipped), of_b};
}

// A matrix that is not square is a square one with more columns or more rows.
Values Lu(const Op& op, const Values& g) {
  const LuFactors factors{op.result(0), op.result(1)};
  const Value lower = factors.lower();
  const Value upper = factors.upper();
  const Size count = lower.dim(-1);
  const Value of_lower = Lower(Columns(g[0], 0, count), -1);
  const Value of_upper = Upper(Rows(g[0], 0, count));
  const Value inner = Matmul(lower, of_lower, true) - Matmul(of_upper, upper, false, true);
  const Value turned = Transposed(Columns(Rows(factors.packed, 0, count), 0, count));
  const auto by_lower = [&](Value x) { return SolveTriangular(turned, aten::kUnitUpper, x); };
  const auto by_upper = [&](Value x) { return SolveTriangularFromRight(turned, aten::kLower, x); };
  if (g[0].dim(-2) <= g[0].dim(-1)) {
    const Value square = aten::PadOrCrop(by_upper(Lower(inner, -1)), {0}, {g[0].dim(-1) - count});
    return {factors.Unpivoted(by_lower(of_upper + square))};
  }
  const Value square = aten::PadOrCrop(by_lower(Upper(inner)), {0, 0}, {g[0].dim(-2) - count, 0});
  return {factors.Unpivoted(by_upper(of_lower - square))};
}

// A wide matrix is a square one, which decides q, with more columns.
Values Qr(const Op& op, const Values& g) {
  const Value x = op.operand(0);
  const Value q = op.result(0);
  if (q.dim(-1) > x.dim(-1)) Unsupported(op.Describe(), " has no gradient for a complete q");
  const Size count = q.dim(-1);
  const Size more = x.dim(-1) - count;
  const Value of_r = OrZeros(g[1], op.result(1));
  const Value r = Columns(op.result(1), 0, count);
  const Value of_rest = Columns(of_r, count, more);
  const Value of_q = OrZeros(g[0], q) + Matmul(Columns(x, count, more), of_rest, false, true);
  const Value inner = Matmul(r, Columns(of_r, 0, count), false, true) - Matmul(of_q, q, true);
  const Value of_square =
      SolveTriangularFromRight(Transposed(r), aten::kLower, of_q + Matmul(q, Mirrored(inner)));
  return {aten::Join({of_square, Matmul(q, of_rest)}, x.rank() - 1)};
}

// `x` over the differences of `values`, with `diagonal` on its diagonal.
Value OverGaps(Value x, Value values, Value diagonal) {
  return Select(Equal(IdentityLike(x), 1), AsRow(diagonal), x / (AsRow(values) - AsColumn(values)));
}

Values Svd(const Op& op, const Values& g) {
  const Value u = op.result(0);
  const Value s = op.result(1);
  const Value vt = op.result(2);
  if (!g[0] && !g[2]) return {Matmul(u * AsRow(g[1]), vt)};
  const Value of_u = OrZeros(g[0], u);
  const Value of_vt = OrZeros(g[2], vt);
  const Value turns =
      Skew(Matmul(u, of_u, true)) * AsRow(s) + AsColumn(s) * Skew(Matmul(vt, of_vt, false, true));
  Value of_x = Matmul(Matmul(u, OverGaps(turns, s * s, OrZeros(g[1], s))), vt);
  // What turns the longer vectors out of their span.
  if (g[0] && u.dim(-2) > s.dim(-1)) {
    const Value scaled = of_u / AsRow(s);
    of_x = of_x + Matmul(scaled - Matmul(u, Matmul(u, scaled, true)), vt);
  }
  if (g[2] && vt.dim(-1) > s.dim(-1)) {
    const Value scaled = of_vt / AsColumn(s);
    of_x = of_x + Matmul(u, scaled - Matmul(Matmul(scaled, vt, false, true), vt));
  }
  return {of_x};
}

Values SymmetricEigen(const Op& op, const Values& g) {
  const Value values = op.result(0);
  const Value vectors = op.result(1);
  if (!g[1]) return {Matmul(vectors * AsRow(g[0]), vectors, false, true)};
  const Value inner =
      OverGaps(0.5 * Skew(Matmul(vectors, g[1], true)), values, OrZeros(g[0], values));
  return {Matmul(Matmul(vectors, inner), vectors, false, true)};
}

// The corner of the exponential of [[xᵀ, g], [0, xᵀ]].
Values Exponential(const Op& op, const Values& g) {
  const Value turned = Transposed(op.operand(0));
  const int64_t last = turned.rank() - 1;
  const Size n = turned.dim(last);
  const Value block =
      aten::Join({aten::Join({turned, g[0]}, last), aten::PadOrCrop(turned, {n}, {0})}, last - 1);
  return {Columns(Rows(Call(op.module(), kMatrixExponential, {block}), 0, n), n, n)};
}

// As in PyTorch, a matrix of several rows with a pivot of zero gets zeros.
Values Determinant(const Op& op, const Values& g) {
  const Value x = op.operand(0);
  const auto spread = [](Value each) { return AsColumn(AsColumn(each)); };
  if (x.dim(-1) == 1) return {spread(g[0])};
  const LuFactors factors = LuFactors::Of(x);
  const Value of_regular =
      factors.Solve(IdentityLike(x) * spread(g[0] * op.result()), /*transposes=*/true);
  return {Select(spread(Equal(factors.info, 0)), of_regular, 0)};
}

Values PseudoInverse(const Op& op, const Values& g) {
  const Value x = op.operand(0);
  const Value turned = Transposed(op.result());
  const Value left = Matmul(Matmul(g[0], op.result(), true), turned);
  const Value right = Matmul(Matmul(turned, op.result()), g[0], false, true);
  return {left - Matmul(Matmul(x, op.result()), left) + right -
          Matmul(Matmul(right, op.result()), x) - Matmul(Matmul(turned, g[0]), turned)};
}

// `product` is the gradient of the matrix that was factorised, negated. Unlike a triangular
// solution's, PyTorch's gradient of the factor fills both triangles.
Value OfCholeskyFactor(const Op& op, Value factor, Value product) {
  const Value both = product + Transposed(product);
  return op["upper"].boolean() ? -Matmul(factor, both) : -Matmul(both, factor);
}

Values CholeskySolution(const Op& op, const Values& g) {
  const Value of_b = aten::Aten("cholesky_solve.default", {g[0], op["input2"], op["upper"]});
  return {of_b, OfCholeskyFactor(op, op.operand(1), Matmul(of_b, op.result(), false, true))};
}

Values CholeskyInverse(const Op& op, const Values& g) {
  return {OfCholeskyFactor(op, op.operand(0), Matmul(Matmul(op.result(), g[0]), op.result()))};
}

const bool kRegistered[] = {
    RegisterJointGradient(kCholeskyFactor, Cholesky),
    RegisterJointGradient(kSolveTriangular, TriangularSolution),
    RegisterJointGradient(kLuFactor, Lu),
    RegisterJointGradient(aten::kQrFactor, Qr),
    RegisterJointGradient(kThinSvd, Svd),
    RegisterJointGradient(kSymmetricEigen, SymmetricEigen),
    RegisterJointGradient(kMatrixExponential, Exponential),
    RegisterJointGradient(aten::kDeterminant, Determinant),
    RegisterJointGradient(aten::kPseudoInverse, PseudoInverse),
    RegisterJointGradient("aten.cholesky_solve.default", CholeskySolution),
    RegisterJointGradient("aten.cholesky_inverse.default", CholeskyInverse),
};

}  // namespace
}  // namespace frit::frontend
