// LU and Cholesky factorisations, and the solutions, inverses and determinants that come of them.

#include <cmath>

#include "frit/frontend/host_ops/host_ops.h"
#include "frit/frontend/ops/matrices.h"

namespace frit::aten {
namespace {

// An op whose name ends in _ex gives `info` as its last result, and fails only if it is asked to.
Values Checked(const Op& op, Values results, Value info, std::string_view fault) {
  const bool gives_info = op.def().schema.Find("check_errors") >= 0;
  if (!gives_info || Flag(op, "check_errors"))
    Assert(Equal(info, 0), absl::StrCat("a matrix is ", fault));
  if (gives_info) results.push_back(info);
  return Narrowed(op, std::move(results));
}

Values Cholesky(const Op& op) {
  const Value x = SquaresOf(op, "self");
  const auto turned = [&](Value y) { return Flag(op, "upper") ? Transposed(y) : y; };
  const Values factors = Factors(frontend::kCholeskyFactor, {turned(x)});
  return Checked(op, {turned(factors[0])}, factors[1], "not positive definite");
}

Values CholeskySolved(const Op& op, Value factor, Value b) {
  const Value lower = Flag(op, "upper") ? Transposed(factor) : factor;
  return Narrowed(op,
                  {SolveTriangular(Transposed(lower), kUpper, SolveTriangular(lower, kLower, b))});
}

Values CholeskyInverse(const Op& op) {
  const Value factor = SquaresOf(op, "self");
  Assert(NotEqual(DiagonalOf(factor), 0), "a matrix is singular");
  return CholeskySolved(op, factor, IdentityLike(factor));
}

LuFactors FactorsOfFirst(const Op& op) {
  if (!Flag(op, "pivot")) Unsupported("it does not pivot");
  return LuFactors::Of(MatricesOf(op, op.def().schema.parameters()[0].name));
}

Values Lu(const Op& op) {
  const auto [packed, pivots, info] = FactorsOfFirst(op);
  return Checked(op, {packed, pivots}, info, "singular");
}

Values Unpacked(const Op& op, const LuFactors& factors, bool has_data, bool has_pivots) {
  const Value none = Fill(op.module(), {0}, 0, DType::kF64);
  const Size rows = factors.packed.dim(-2);
  return Narrowed(op, {has_pivots ? factors.Unpivoted(IdentityMatrix(none, rows, rows)) : none,
                       has_data ? factors.lower() : none, has_data ? factors.upper() : none});
}

Value SolvedFromSide(const LuFactors& factors, Value b, bool is_left, bool transposes) {
  return is_left ? factors.Solve(b, transposes)
                 : Transposed(factors.Solve(Transposed(b), !transposes));
}

Values Solve(const Op& op) {
  const Value a = SquaresOf(op, "A");
  const Value b = Cast(op["B"].value(), DType::kF64);
  const bool has_vectors =
      b.rank() == 1 ||
      (b.rank() == a.rank() - 1 && b.sizes() == Spliced(a.sizes(), b.rank(), a.rank(), {}));
  Require(!has_vectors || Flag(op, "left"), "cannot solve for vectors from the right");
  const LuFactors factors = LuFactors::Of(a);
  const Value x = SolvedFromSide(factors, has_vectors ? AsColumn(b) : b, Flag(op, "left"), false);
  return Checked(op, {has_vectors ? Squeezed(x, x.rank() - 1) : x}, factors.info, "singular");
}

Values Inverse(const Op& op) {
  const Value a = SquaresOf(op, "A");
  const LuFactors factors = LuFactors::Of(a);
  return Checked(op, {factors.Solve(IdentityLike(a))}, factors.info, "singular");
}

Triangle TriangleOf(const Op& op, bool is_upper) {
  return static_cast<Triangle>((Flag(op, "unitriangular") ? kUnitLower : kLower) +
                               (is_upper ? 1 : 0));
}

// The older form, which also gives its matrices back.
Values SolveTriangularAndCopy(const Op& op) {
  const Value a = SquaresOf(op, "A");
  const bool transposes = Flag(op, "transpose");
  const Value x =
      SolveTriangular(transposes ? Transposed(a) : a,
                      TriangleOf(op, Flag(op, "upper") != transposes), MatricesOf(op, "self"));
  return Narrowed(op, {x, BroadcastTo(a, Spliced(x.sizes(), x.rank() - 1, x.rank(), {a.dim(-1)}))});
}

Values DecomposeDeterminant(const Op& op) {
  const LuFactors factors = LuFactors::Of(SquaresOf(op, "x"));
  return {factors.Parity() * Reduce(ScalarOp::kMultiply, DiagonalOf(factors.packed), {-1})};
}

Values SignAndLogarithm(const Op& op) {
  const LuFactors factors = LuFactors::Of(SquaresOf(op, op.def().schema.parameters()[0].name));
  const Value diagonal = DiagonalOf(factors.packed);
  const Value signs = Aten("sign.default", {Detached(diagonal)});
  return Narrowed(op, {factors.Parity() * Reduce(ScalarOp::kMultiply, signs, {-1}) + 0,
                       ReduceSum(Log(Abs(diagonal)), {-1})});
}

Value LogDeterminant(const Op& op) {
  const Values parts = SignAndLogarithm(op);
  return Select(Equal(parts[0], -1), std::nan(""), parts[1]);
}

// By repeated squaring.
Value MatrixPower(const Op& op) {
  Value x = op["self"].value();
  Require(x.rank() >= 2 && x.dim(-1) == x.dim(-2), "needs square matrices, not ", x);
  const int64_t n = op["n"].integer();
  if (n == 0) return BroadcastTo(IdentityLike(x), x.sizes());
  if (n < 0) x = Aten("linalg_inv.default", {x});
  Value power;
  for (uint64_t left = n < 0 ? -static_cast<uint64_t>(n) : n; left > 0; left /= 2) {
    if (left % 2 == 1) power = power ? Matmul(power, x) : x;
    if (left > 1) x = Matmul(x, x);
  }
  return power;
}

Value TensorInverse(const Op& op) {
  const Value x = op["self"].value();
  const int64_t cut = op["ind"].integer();
  Require(cut > 0 && cut <= x.rank(), "'ind' must be from 1 to ", x.rank());
  const Ints later = Range(cut, x.rank());
  const Value inverse =
      Aten("linalg_inv.default", {Reshape(x, {CountOver(x, Iota(cut)), CountOver(x, later)})});
  return Reshape(inverse, Permute(x.sizes(), Joined(later, Iota(cut))));
}

Value TensorSolve(const Op& op) {
  Value a = op["self"].value();
  const Value b = op["other"].value();
  const Ints moved = op["dims"].is_none() ? Ints() : AxesOf(a, op["dims"].ints());
  a = PermuteAxes(a, Joined(OtherAxes(moved, a.rank()), moved));
  const Sizes shape = Spliced(a.sizes(), 0, b.rank(), {});
  return Reshape(
      Aten("linalg_solve.default", {Reshape(a, {b.numel(), NumElements(shape)}), Flatten(b)}),
      shape);
}

const bool kRegistered = [] {
  RegisterOp({.schema = "determinant(Tensor x)", .decompose = DecomposeDeterminant});
  // With its form that gives `info`.
  const auto define_checked = [](std::string_view symbol, std::string_view parameters,
                                 const Decomposition& decomposition) {
    Define(absl::StrCat(symbol, ".default(", parameters, ")"), decomposition, kHasEffects);
    Define(absl::StrCat(symbol, "_ex.default(", parameters, ", bool check_errors=False)"),
           decomposition, kHasEffects);
  };
  define_checked("linalg_cholesky", "Tensor self, bool upper=False", Cholesky);
  define_checked("linalg_lu_factor", "Tensor A, bool pivot=True", Lu);
  define_checked("linalg_solve", "Tensor A, Tensor B, bool left=True", Solve);
  define_checked("linalg_inv", "Tensor A", Inverse);
  Define(
      "_linalg_check_errors.default(Tensor info, str api_name, bool is_matrix)",
      [](const Op& op) {
        Assert(Equal(op["info"].value(), 0), "a matrix is singular, or not positive definite");
        return Values();
      },
      kHasEffects);

  Define("cholesky.default(Tensor self, bool upper=False)", Cholesky, kHasEffects);
  Define("cholesky_inverse.default(Tensor self, bool upper=False)", CholeskyInverse, kHasEffects);
  Define("cholesky_solve.default(Tensor self, Tensor input2, bool upper=False)", [](const Op& op) {
    return CholeskySolved(op, SquaresOf(op, "input2"), MatricesOf(op, "self"));
  });
  Define("_lu_with_info.default(Tensor self, bool pivot=True, bool check_errors=True)",
         [](const Op& op) {
           const auto [packed, pivots, info] = FactorsOfFirst(op);
           return Narrowed(op, {packed, pivots, info});
         });
  Define("linalg_lu.default(Tensor A, bool pivot=True)",
         [](const Op& op) { return Unpacked(op, FactorsOfFirst(op), true, true); });
  Define(
      "lu_unpack.default(Tensor LU_data, Tensor LU_pivots, bool unpack_data=True, bool "
      "unpack_pivots=True)",
      [](const Op& op) {
        return Unpacked(op, {MatricesOf(op, "LU_data"), op.operand(1)}, Flag(op, "unpack_data"),
                        Flag(op, "unpack_pivots"));
      });
  Define(
      "linalg_lu_solve.default(Tensor LU, Tensor pivots, Tensor B, bool left=True, bool "
      "adjoint=False)",
      [](const Op& op) {
        return Narrowed(op,
                        {SolvedFromSide({SquaresOf(op, "LU"), op.operand(1)}, MatricesOf(op, "B"),
                                        Flag(op, "left"), Flag(op, "adjoint"))});
      });
  Define("lu_solve.default(Tensor self, Tensor LU_data, Tensor LU_pivots)", [](const Op& op) {
    return Aten("linalg_lu_solve.default", {op["LU_data"], op["LU_pivots"], op["self"]});
  });
  Define(
      "linalg_solve_triangular.default(Tensor self, Tensor B, bool upper, bool left=True, bool "
      "unitriangular=False)",
      [](const Op& op) {
        const auto solve = Flag(op, "left") ? SolveTriangular : SolveTriangularFromRight;
        return Narrowed(op, {solve(SquaresOf(op, "self"), TriangleOf(op, Flag(op, "upper")),
                                   MatricesOf(op, "B"))});
      });
  Define(
      "triangular_solve.default(Tensor self, Tensor A, bool upper=True, bool transpose=False, bool "
      "unitriangular=False)",
      SolveTriangularAndCopy);

  Define("linalg_det.default(Tensor A)",
         [](const Op& op) { return Narrowed(op, Factors(kDeterminant, {SquaresOf(op, "A")})); });
  Define("linalg_slogdet.default(Tensor A)", SignAndLogarithm);
  Define("slogdet.default(Tensor self)", SignAndLogarithm);
  Define("logdet.default(Tensor self)", LogDeterminant);
  Define("linalg_matrix_power.default(Tensor self, int n)", MatrixPower, kHasEffects);
  Define("linalg_tensorinv.default(Tensor self, int ind=2)", TensorInverse, kHasEffects);
  Define("linalg_tensorsolve.default(Tensor self, Tensor other, int[]? dims=None)", TensorSolve,
         kHasEffects);
  return true;
}();

}  // namespace
}  // namespace frit::aten
