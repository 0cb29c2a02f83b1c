// Distances between rows, and losses that want a margin between scores.

#include "frit/frontend/ops/losses.h"
#include "frit/frontend/ops/support.h"

namespace frit::aten {
namespace {

// At 0 the gradient passes, as in PyTorch's composite losses. Its kernels use `Relu`, and drop NaN.
Value Hinge(Value x) { return Aten("clamp_min.default", {x, 0}); }
Value Relu(Value x) { return Select(Greater(x, 0), x, 0); }

Value Distance(const Op& op, Value x, Value y, bool keep_dims) {
  const Value differences = Aten("add.Tensor", {Aten("sub.Tensor", {x, y}), op["eps"]});
  return Aten("linalg_vector_norm.default", {differences, op["p"], Ints{-1}, keep_dims});
}

Value TripletLoss(const Op& op) {
  const Value anchor = op.operand(0), positive = op.operand(1), negative = op.operand(2);
  Require(anchor.rank() == positive.rank() && anchor.rank() == negative.rank(),
          "the three must have one rank");
  Value far = Distance(op, anchor, negative, false);
  if (Flag(op, "swap"))
    far = Aten("minimum.default", {far, Distance(op, positive, negative, false)});
  const Value excess = Aten("sub.Tensor", {Distance(op, anchor, positive, false), far});
  return Cast(Reduced(op, Hinge(Widen(excess) + op["margin"].real())), excess.dtype());
}

Value RankingLoss(Value x, Value y, Value target, const Op& op) {
  RequireFloat(op.operand(0));
  return Reduced(op, Hinge(op["margin"].real() - target * (x - y)));
}

Value HingeLoss(Value x, Value target, const Op& op) {
  return Reduced(op, Select(NotEqual(target, 1), Hinge(op["margin"].real() - x), 0) +
                         Select(NotEqual(target, -1), x, 0));
}

Value CosineLoss(Value x, Value y, const Op& op) {
  constexpr double kLeastSquare = 1e-12;
  RequireFloat(op.operand(0));
  const Value target = op["target"].value();
  Require(target.rank() <= 1 && x.rank() == target.rank() + 1 && y.rank() == x.rank(),
          "cannot compare ", x, " and ", y, " by the target ", target);
  const auto dot = [&](Value a, Value b) { return Sum(a * b, {target.rank()}); };
  const Value cosine = dot(x, y) / Sqrt((dot(x, x) + kLeastSquare) * (dot(y, y) + kLeastSquare));
  return Reduced(op, Select(Equal(target, 1), 1 - cosine,
                            Select(Equal(Cast(target, x.dtype()), -1),
                                   Hinge(cosine - op["margin"].real()), 0)));
}

// With one row for each sample.
Value ScoresOf(const Op& op) {
  const Value x = Widen(RequireFloat(op["self"].value()));
  Require(x.rank() <= 2 && AtLeast1d(x).dim(-1) > 0, "needs a vector or a matrix of scores, not ",
          x);
  return Aten("atleast_2d.default", {x});
}

Value MultiMarginLoss(const Op& op) {
  const Value x = ScoresOf(op);
  const Value given = op["target"].value();
  const int64_t power = op["p"].integer();
  Require(power == 1 || power == 2, "'p' must be 1 or 2");
  Require(given.rank() <= 1, "the target must be a vector, not ", given);
  const Value target = Reshape(given, {x.dim(0), 1});
  const Value excess = op["margin"].real() - TakeAlong(x, 1, target) + x;
  // Both sides of the weight are masked, since it may be infinite.
  const Value counts = Greater(excess, 0) & NotEqual(Positions(x, 1), target);
  Value terms = Power(Select(counts, excess, 0), power);
  if (const Value weight = op["weight"].value()) {
    Require(weight.rank() <= 1 && weight.numel() == x.dim(1), "needs one weight for each class");
    terms = terms * Gather(Widen(Flatten(weight)), {target}, {0});
  }
  Value losses = Mean(Select(counts, terms, 0), {1});
  if (given.rank() == 0) losses = Reshape(losses, {});
  return Cast(Reduced(op, losses), op.operand(0).dtype());
}

// A row of the target lists classes, up to its first -1. The second result marks those classes.
Values MultilabelMarginLoss(const Op& op) {
  const Value self = op["self"].value();
  const Value x = ScoresOf(op);
  Require(op["target"].value().sizes() == self.sizes(), "the target must have the shape of ", self);
  const Value target = Reshape(op["target"].value(), x.sizes());
  Assert(GreaterEqual(target, -1) & Less(target, x.dim(1)),
         "multilabel_margin_loss: a class is out of range");
  const Value is_listed = Equal(Cumsum(Cast(Less(target, 0), DType::kI64), 1), 0);
  const Value classes = Select(is_listed, target, 0);
  const Value is_target = Scatter(Fill(op.module(), x.sizes(), false, DType::kBool),
                                  IndicesAlong(1, classes), {0, 1}, is_listed, "max");
  const Value terms = Relu(1 - Unsqueeze(TakeAlong(x, 1, classes), 2) + Unsqueeze(x, 1));
  Value losses =
      Sum(Select(Unsqueeze(is_listed, 2) & ~Unsqueeze(is_target, 1), terms, 0), {1, 2}) / x.dim(1);
  if (self.rank() < 2) losses = Reshape(losses, {});
  return {Cast(Reduced(op, losses), self.dtype()),
          Reshape(Cast(is_target, self.dtype()), self.sizes())};
}

Value Renormalized(Value x, double order, int64_t axis, double most) {
  const Value norms =
      Aten("linalg_vector_norm.default", {Widen(x), order, OtherAxes({axis}, x.rank()), kKeepDims});
  return Cast(Widen(x) * Select(Greater(norms, most), most / (norms + 1e-7), 1), x.dtype());
}

Value Renorm(const Op& op) {
  const Value x = RequireFloat(op["self"].value());
  Require(x.rank() >= 2 && op["p"].real() > 0 && op["maxnorm"].real() >= 0,
          "needs two axes, a positive 'p', and a 'maxnorm' that is not negative");
  return Renormalized(x, op["p"].real(), NormalizeAxis(op["dim"].integer(), x.rank()),
                      op["maxnorm"].real());
}

Value RenormEmbeddings(const Op& op) {
  const Value table = op["self"].value();
  Require(table.rank() == 2, "the weight must be a matrix, not ", table);
  const Values indices = {Flatten(op["indices"].value())};
  const Value rows = Renormalized(Aten("index.Tensor", {table, indices}), op["norm_type"].real(), 0,
                                  op["max_norm"].real());
  return Aten("index_put.default", {table, indices, rows});
}

const bool kRegistered = [] {
  const auto define_loss = [](std::string_view start, const Decomposition& decomposition,
                              uint32_t traits = 0) {
    Define(absl::StrCat(start, "=1)"), decomposition, kPrefersF32 | traits);
  };
  define_loss(
      "triplet_margin_loss.default(Tensor anchor, Tensor positive, Tensor negative, float "
      "margin=1.0, float p=2.0, float eps=1e-06, bool swap=False, int reduction",
      TripletLoss);
  define_loss(
      "margin_ranking_loss.default(Tensor input1, Tensor input2, Tensor target, float margin=0.0, "
      "int reduction",
      [](const Op& op) { return ApplyPromoted(op, kFloating, RankingLoss); });
  define_loss(
      "hinge_embedding_loss.default(Tensor self, Tensor target, float margin=1.0, int reduction",
      [](const Op& op) {
        const Value x = Widen(RequireFloat(op.operand(0)));
        return Cast(HingeLoss(x, Cast(op.operand(1), x.dtype()), op), op.operand(0).dtype());
      });
  define_loss(
      "cosine_embedding_loss.default(Tensor input1, Tensor input2, Tensor target, float "
      "margin=0.0, int reduction",
      [](const Op& op) { return ApplyPromoted(op, kFloating, CosineLoss); });
  define_loss(
      "soft_margin_loss.default(Tensor self, Tensor target, int reduction", [](const Op& op) {
        const Value x = Widen(RequireFloat(op.operand(0)));
        const Value losses = -Aten("log_sigmoid.default", {x * Cast(op.operand(1), x.dtype())});
        return Cast(Reduced(op, losses), op.operand(0).dtype());
      });
  define_loss(
      "multi_margin_loss.default(Tensor self, Tensor target, Scalar p=1, Scalar margin=1, Tensor? "
      "weight=None, int reduction",
      MultiMarginLoss);
  define_loss(
      "multilabel_margin_loss.default(Tensor self, Tensor target, int reduction",
      [](const Op& op) { return MultilabelMarginLoss(op)[0]; }, kHasEffects);
  Define("multilabel_margin_loss_forward.default(Tensor self, Tensor target, int reduction)",
         MultilabelMarginLoss, kPrefersF32 | kHasEffects);

  Define(
      "pairwise_distance.default(Tensor x1, Tensor x2, float p=2.0, float eps=1e-06, bool "
      "keepdim=False)",
      [](const Op& op) { return Distance(op, op.operand(0), op.operand(1), Flag(op, "keepdim")); },
      kPrefersF32);
  Define(
      "dist.default(Tensor self, Tensor other, Scalar p=2)",
      [](const Op& op) {
        return Aten("norm.Scalar", {Aten("sub.Tensor", {op["self"], op["other"]}), op["p"]});
      },
      kPrefersF32);
  Define("renorm.default(Tensor self, Scalar p, int dim, Scalar maxnorm)", Renorm, kPrefersF32);
  Define("embedding_renorm.default(Tensor self, Tensor indices, float max_norm, float norm_type)",
         RenormEmbeddings);
  return true;
}();

}  // namespace
}  // namespace frit::aten
