// QR, singular values and symmetric eigenvalues, and the norms, ranks and inverses that come of
// them.

#include <algorithm>
#include <cmath>

#include "frit/frontend/host_ops/host_ops.h"
#include "frit/frontend/ops/matrices.h"

namespace frit::aten {
namespace {

// Multiplies x by the product of Householder reflections, or by its transpose. That product is
// I - V T Vᵀ, where the inverse of T is the inverse scales plus the strict upper triangle of VᵀV.
Value Reflected(Value reflectors, Value scales, Value x, bool transposes) {
  Require(scales.rank() == reflectors.rank() - 1 && scales.dim(-1) <= reflectors.dim(-1) &&
              x.dim(-2) == reflectors.dim(-2),
          "cannot apply the reflectors ", reflectors, " with the scales ", scales, " to ", x);
  const Value v = LuFactors{Columns(reflectors, 0, scales.dim(-1))}.lower();
  scales = AsColumn(Cast(scales, DType::kF64));
  const Value weights =
      SolveTriangular(scales * Matmul(v, v, true), transposes ? kUnitLower : kUnitUpper,
                      scales * Matmul(v, x, true));
  return x - Matmul(v, weights);
}

Values DecomposeQr(const Op& op) {
  const Value x = op.operand(0);
  const Values factors = Factors(frontend::kHouseholderFactor, {x});
  const Size count = Flag(op, "complete") ? x.dim(-2) : Min(x.dim(-2), x.dim(-1));
  return {Reflected(factors[0], factors[1], IdentityMatrix(x, x.dim(-2), count), false),
          Upper(Rows(factors[0], 0, count))};
}

Values Qr(const Op& op) {
  const std::string& mode = op["mode"].string();
  Require(mode == "reduced" || mode == "complete" || mode == "r",
          "'mode' must be reduced, complete or r");
  const Values factors = Factors(kQrFactor, {MatricesOf(op, "A"), mode == "complete"});
  return Narrowed(op,
                  {mode == "r" ? Fill(op.module(), {0}, 0, DType::kF64) : factors[0], factors[1]});
}

Values HouseholderProduct(const Op& op) {
  const Value x = MatricesOf(op, "input");
  Require(x.dim(-2) >= x.dim(-1), "needs at least as many rows as columns, not ", x);
  return Narrowed(op, {Reflected(x, op["tau"].value(), IdentityLike(x), false)});
}

Values ApplyReflectors(const Op& op) {
  const bool is_left = Flag(op, "left");
  const auto turned = [&](Value x) { return is_left ? x : Transposed(x); };
  return Narrowed(
      op, {turned(Reflected(MatricesOf(op, "self"), op["input2"].value(),
                            turned(MatricesOf(op, "input3")), Flag(op, "transpose") == is_left))});
}

// Fails the run on a matrix that is not finite.
Values ThinSvd(Value x) {
  Assert(Less(Abs(x), kInfinity), "a matrix is not finite, so it has no singular values");
  return Factors(frontend::kThinSvd, {x});
}

// Adds orthonormal columns until it is square. As in PyTorch, those have no gradient.
Value Completed(Value basis) {
  const Size count = basis.dim(-1);
  const Size more = basis.dim(-2) - count;
  if (more == 0) return basis;
  return Join({basis, Columns(Factors(kQrFactor, {Detached(basis), true})[0], count, more)},
              basis.rank() - 1);
}

Values Svd(const Op& op, Value x, bool is_full) {
  const Values svd = ThinSvd(x);
  return Narrowed(
      op,
      is_full ? Values{Completed(svd[0]), svd[1], Transposed(Completed(Transposed(svd[2])))} : svd);
}

// The older form, which gives v itself, or zeros if no vectors are wanted.
Values SvdWithV(const Op& op) {
  const bool has_vectors = Flag(op, "compute_uv");
  const Values svd = Svd(op, MatricesOf(op, "self"), !has_vectors || !Flag(op, "some"));
  const auto wanted = [&](Value x) { return has_vectors ? x : Aten("zeros_like.default", {x}); };
  return {wanted(svd[0]), svd[1], wanted(Transposed(svd[2]))};
}

Values Eigh(const Op& op) {
  const Value x = SquaresOf(op, op.def().schema.parameters()[0].name);
  const std::string& triangle = op["UPLO"].string();
  const bool is_upper = triangle == "U" || triangle == "u";
  Require(is_upper || triangle == "L" || triangle == "l", "'UPLO' must be L or U");
  return Narrowed(op, Factors(frontend::kSymmetricEigen, {is_upper ? Transposed(x) : x}));
}

// Empties all results but the one at `values`, unless the op's `flag` asks for them.
Values VectorsIf(const Op& op, std::string_view flag, Values results, size_t values) {
  for (size_t index = 0; index < results.size() && !Flag(op, flag); ++index) {
    if (index != values) results[index] = Fill(op.module(), {0}, 0, results[index].dtype());
  }
  return results;
}

// As `ThinSvd`, but the values may be negative and in any order.
Values Spectrum(Value x, bool is_symmetric) {
  if (!is_symmetric) return ThinSvd(x);
  const Values eigen = Factors(frontend::kSymmetricEigen, {x});
  return {eigen[1], eigen[0], Transposed(eigen[1])};
}

Value IsAboveCutoff(Value values, Value atol, Value rtol) {
  const Value largest = Max(ReduceMax(Abs(values), {-1}, kKeepDims), 0);
  return Greater(Abs(values), Max(AsColumn(atol), AsColumn(rtol) * largest));
}

// The absolute one and the relative one. With neither, the relative one follows the dtype.
Values Tolerances(const Op& op) {
  const Value x = op.operand(0);
  const auto either = [&](std::string_view name, std::string_view older) {
    return AsTensor(op.module(), op[op.def().schema.Find(name) >= 0 ? name : older], DType::kF64);
  };
  const Value zero = Fill(op.module(), {}, 0, DType::kF64);
  if (!Optional(op, "tol").is_none()) return {either("atol", "tol"), zero};
  const Value atol = AsTensor(op.module(), Optional(op, "atol"), DType::kF64);
  const Value usual = SizeValue(op.module(), Max(x.dim(-2), x.dim(-1)), DType::kF64) *
                      (x.dtype() == DType::kF32 ? 0x1p-23 : 0x1p-52);
  const Value rtol = Optional(op, "rtol").is_none() && Optional(op, "rcond").is_none()
                         ? Value()
                         : either("rtol", "rcond");
  return {atol ? atol : zero, rtol ? rtol : atol ? Select(Greater(atol, 0), 0, usual) : usual};
}

Values DecomposePseudoInverse(const Op& op) {
  const Values svd = Spectrum(op.operand(0), Flag(op, "is_symmetric"));
  const Value inverses = Select(IsAboveCutoff(svd[1], op.operand(1), op.operand(2)), 1 / svd[1], 0);
  return {Matmul(svd[2], svd[0] * AsRow(inverses), true, true)};
}

Values PseudoInverse(const Op& op) {
  const Value x = MatricesOf(op, "self");
  const Values tolerances = Tolerances(op);
  return Narrowed(
      op, Factors(kPseudoInverse, {x, tolerances[0], tolerances[1], Flag(op, "hermitian")}));
}

Value Rank(const Op& op) {
  const Value values =
      Spectrum(MatricesOf(op, op.def().schema.parameters()[0].name), Flag(op, "hermitian"))[1];
  const Values tolerances = Tolerances(op);
  return ReduceSum(Cast(IsAboveCutoff(values, tolerances[0], tolerances[1]), DType::kI64), {-1});
}

Value MatrixNorm(Value x, const Argument& order, const Ints& dims, bool keep_dims) {
  const Ints axes = AxesOf(x, dims);
  Require(axes.size() == 2, "needs two axes of ", RequireFloat(x));
  if (order == Argument("fro")) return Aten("linalg_vector_norm.default", {x, 2, axes, keep_dims});
  const bool is_nuclear = order.Is<std::string>();
  const double p = is_nuclear ? 2 : std::abs(order.real());
  Require(is_nuclear ? order.string() == "nuc" : p == 1 || p == 2 || p == kInfinity,
          "'ord' must be fro, nuc, or 1, 2 or inf with either sign");
  const Value matrices = PermuteAxes(x, Joined(OtherAxes(axes, x.rank()), axes));
  const Value terms =
      p == 2 ? Aten("linalg_svdvals.default", {matrices})
             : Aten("linalg_vector_norm.default", {matrices, 1, Ints{p == 1 ? -2 : -1}});
  const bool is_sum = is_nuclear || (order.real() > 0 && terms.dim(-1) == 0);
  const Value norms = Aten(is_sum             ? "sum.dim_IntList"
                           : order.real() > 0 ? "amax.default"
                                              : "amin.default",
                           {terms, Ints{-1}});
  Sizes kept = x.sizes();
  kept[axes[0]] = kept[axes[1]] = 1;
  return keep_dims ? Reshape(norms, kept) : norms;
}

Value NormOfMatrices(const Op& op) {
  const Value x = op["self"].value();
  return MatrixNorm(Cast(x, DTypeOr(op, x.dtype())), op["ord"], op["dim"].ints(),
                    Flag(op, "keepdim"));
}

Value NormOfEither(const Op& op) {
  const Value x = op["self"].value();
  const Argument& order = op["ord"];
  const Ints dims = op["dim"].is_none() ? Iota(x.rank()) : op["dim"].ints();
  if (order.Is<std::string>() || (!order.is_none() && dims.size() == 2))
    return MatrixNorm(Cast(x, DTypeOr(op, x.dtype())), order, dims, Flag(op, "keepdim"));
  Require(dims.size() <= 2 || (order.is_none() && op["dim"].is_none()), "needs one axis or two");
  return Aten("linalg_vector_norm.default",
              {x, order.is_none() ? 2 : order, op["dim"], op["keepdim"], op["dtype"]});
}

Values ConditionNumber(const Op& op) {
  const Value x = MatricesOf(op, "self");
  const Argument order = op["p"].is_none() ? 2 : op["p"];
  const Ints axes = {-2, -1};
  if (x.numel() == 0) return Narrowed(op, {ReduceSum(x, axes)});
  if (order.Is<Scalar>() && std::abs(order.real()) == 2) {
    const Value values = ThinSvd(x)[1];
    const auto at = [&](bool is_largest) {
      return Aten("select.int", {values, -1, is_largest ? 0 : -1});
    };
    return Narrowed(op, {at(order.real() > 0) / at(order.real() < 0)});
  }
  const Values inverse = AtenResults("linalg_inv_ex.default", {x});
  const Value is_regular = Equal(inverse[1], 0);
  const Value norm =
      MatrixNorm(Select(AsColumn(AsColumn(is_regular)), inverse[0], 0), order, axes, false);
  return Narrowed(op, {Select(is_regular, MatrixNorm(x, order, axes, false) * norm, kInfinity)});
}

const bool kRegistered = [] {
  RegisterOp({.schema = "qr_factor(Tensor x, bool complete=False)", .decompose = DecomposeQr});
  RegisterOp(
      {.schema = "pseudo_inverse(Tensor x, Tensor atol, Tensor rtol, bool is_symmetric=False)",
       .traits = kHasEffects,
       .decompose = DecomposePseudoInverse});
  Define("linalg_qr.default(Tensor A, str mode='reduced')", Qr);
  Define("qr.default(Tensor self, bool some=True)", [](const Op& op) {
    return Narrowed(op, Factors(kQrFactor, {MatricesOf(op, "self"), !Flag(op, "some")}));
  });
  Define("geqrf.default(Tensor self)", [](const Op& op) {
    return Narrowed(op, Factors(frontend::kHouseholderFactor, {MatricesOf(op, "self")}));
  });
  Define("linalg_householder_product.default(Tensor input, Tensor tau)", HouseholderProduct);
  Define(
      "ormqr.default(Tensor self, Tensor input2, Tensor input3, bool left=True, bool "
      "transpose=False)",
      ApplyReflectors);

  Define("linalg_eigh.default(Tensor self, str UPLO='L')", Eigh);
  Define("linalg_eigvalsh.default(Tensor self, str UPLO='L')",
         [](const Op& op) { return Eigh(op)[0]; });
  Define("_linalg_eigh.default(Tensor A, str UPLO='L', bool compute_v=True)",
         [](const Op& op) { return VectorsIf(op, "compute_v", Eigh(op), 0); });
  Define("linalg_matrix_exp.default(Tensor self)", [](const Op& op) {
    const Value x = Cast(RequireFloat(op.operand(0)), DType::kF64);
    return Narrowed(op, Factors(frontend::kMatrixExponential, {x}));
  });

  // These fail on a matrix that is not finite.
  const auto define = [](std::string_view signature, const Decomposition& decomposition) {
    Define(signature, decomposition, kHasEffects);
  };
  define("linalg_svd.default(Tensor A, bool full_matrices=True, str? driver=None)",
         [](const Op& op) { return Svd(op, MatricesOf(op, "A"), Flag(op, "full_matrices")); });
  define(
      "_linalg_svd.default(Tensor A, bool full_matrices=False, bool compute_uv=True, str? "
      "driver=None)",
      [](const Op& op) {
        return VectorsIf(op, "compute_uv", Svd(op, MatricesOf(op, "A"), Flag(op, "full_matrices")),
                         1);
      });
  define("linalg_svdvals.default(Tensor A, str? driver=None)",
         [](const Op& op) { return Svd(op, MatricesOf(op, "A"), false)[1]; });
  define("svd.default(Tensor self, bool some=True, bool compute_uv=True)", SvdWithV);
  define("pinverse.default(Tensor self, float rcond=1e-15)", PseudoInverse);
  define(
      "linalg_pinv.default|linalg_pinv.rcond_tensor(Tensor self, Operand rcond, bool "
      "hermitian=False)",
      PseudoInverse);
  constexpr std::string_view kTolerances =
      ", Operand? atol=None, Operand? rtol=None, bool hermitian=False)";
  define(absl::StrCat("linalg_pinv.atol_rtol_tensor|linalg_pinv.atol_rtol_float(Tensor self",
                      kTolerances),
         PseudoInverse);
  define(absl::StrCat("linalg_matrix_rank.atol_rtol_tensor(Tensor input", kTolerances), Rank);
  define(absl::StrCat("linalg_matrix_rank.atol_rtol_float(Tensor self", kTolerances), Rank);
  define("linalg_matrix_rank.default(Tensor self, float tol, bool hermitian=False)", Rank);
  define("linalg_matrix_rank.tol_tensor(Tensor input, Tensor tol, bool hermitian=False)", Rank);
  constexpr std::string_view kOfNorm = ", bool keepdim=False, DType? dtype=None)";
  define(absl::StrCat("linalg_matrix_norm.default(Tensor self, Scalar ord, int[] dim=[-2,-1]",
                      kOfNorm),
         NormOfMatrices);
  define(absl::StrCat("linalg_matrix_norm.str_ord(Tensor self, str ord='fro', int[] dim=[-2,-1]",
                      kOfNorm),
         NormOfMatrices);
  define(
      absl::StrCat("linalg_norm.default(Tensor self, Scalar? ord=None, int[]? dim=None", kOfNorm),
      NormOfEither);
  define(absl::StrCat("linalg_norm.ord_str(Tensor self, str ord, int[]? dim=None", kOfNorm),
         NormOfEither);
  define("linalg_cond.default(Tensor self, Scalar? p=None)", ConditionNumber);
  define("linalg_cond.p_str(Tensor self, str p)", ConditionNumber);
  return true;
}();

}  // namespace
}  // namespace frit::aten
