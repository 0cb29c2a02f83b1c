#include "frit/frontend/ops/matrices.h"

#include "frit/frontend/host_ops/host_ops.h"

namespace frit::aten {
namespace {

Sizes BatchOf(Value x, int64_t rank = 2) {
  return Spliced(x.sizes(), x.rank() - rank, x.rank(), {});
}

Value WithBatch(Value x, const Sizes& batch, int64_t rank = 2) {
  return BroadcastTo(x, Spliced(x.sizes(), 0, x.rank() - rank, batch));
}

Value RowsInOrder(Value rows, Value order) {
  const Sizes batch = BroadcastShapes(BatchOf(rows), BatchOf(order, 1));
  return Gather(WithBatch(rows, batch), IndicesAlong(std::ssize(batch), WithBatch(order, batch, 1)),
                Iota(std::ssize(batch) + 1));
}

Value RowOrder(const LuFactors& factors) {
  return Call(factors.pivots.module(), frontend::kRowOrder,
              {factors.pivots, factors.packed.dim(-2)});
}

}  // namespace

Value MatricesOf(const Op& op, std::string_view parameter) {
  const Value x = op[parameter].value();
  Require(x.rank() >= 2 && (x.dtype() == DType::kF32 || x.dtype() == DType::kF64), "'", parameter,
          "' must be matrices of f32 or f64, not ", x);
  return Cast(x, DType::kF64);
}

Value SquaresOf(const Op& op, std::string_view parameter) {
  const Value x = MatricesOf(op, parameter);
  Require(x.dim(-1) == x.dim(-2), "'", parameter, "' must be square matrices, not ",
          op[parameter].value());
  return x;
}

Values Narrowed(const Op& op, Values results) {
  for (Value& x : results) x = IsFloat(x.dtype()) ? Cast(x, op.operand(0).dtype()) : x;
  return results;
}

Value IdentityMatrix(Value like, Size rows, Size columns) {
  return Call(like.module(), "aten.eye.m", {rows, columns, like.dtype()});
}

Values Factors(std::string_view name, Arguments arguments) {
  Module& module = arguments.at(0).value().module();
  return module.Create(GetOp(name), std::move(arguments)).results();
}

Value SolveTriangular(Value a, Triangle triangle, Value b) {
  const Sizes batch = BroadcastShapes(BatchOf(a), BatchOf(b));
  return Call(a.module(), frontend::kSolveTriangular,
              {WithBatch(a, batch), WithBatch(b, batch),
               triangle == kUpper || triangle == kUnitUpper, triangle >= kUnitLower});
}

Value SolveTriangularFromRight(Value a, Triangle triangle, Value b) {
  return Transposed(
      SolveTriangular(Transposed(a), static_cast<Triangle>(triangle ^ 1), Transposed(b)));
}

LuFactors LuFactors::Of(Value x) {
  const Values results = Factors(frontend::kLuFactor, {x});
  return {results[0], results[1], results[2]};
}

Value LuFactors::lower() const {
  const Value part = Columns(packed, 0, Min(packed.dim(-2), packed.dim(-1)));
  return Lower(part, -1) + IdentityLike(part);
}

Value LuFactors::upper() const {
  return Upper(Rows(packed, 0, Min(packed.dim(-2), packed.dim(-1))));
}

Value LuFactors::Solve(Value b, bool transposes) const {
  Require(b.rank() >= 2 && b.dim(-2) == packed.dim(-2), "cannot solve ", packed, " for ", b);
  if (!transposes)
    return SolveTriangular(packed, kUpper, SolveTriangular(packed, kUnitLower, Pivoted(b)));
  const Value turned = Transposed(packed);
  return Unpivoted(SolveTriangular(turned, kUnitUpper, SolveTriangular(turned, kLower, b)));
}

Value LuFactors::Pivoted(Value rows) const { return RowsInOrder(rows, RowOrder(*this)); }

Value LuFactors::Unpivoted(Value rows) const {
  const Value order = RowOrder(*this);
  const int64_t last = order.rank() - 1;
  const Value positions = BroadcastTo(Positions(order, last), order.sizes());
  return RowsInOrder(
      rows, Scatter(order, IndicesAlong(last, order), Iota(order.rank()), positions, "assign"));
}

Value LuFactors::Parity() const {
  const int64_t last = pivots.rank() - 1;
  const Value is_swap = NotEqual(Cast(pivots, DType::kI64), Positions(pivots, last) + 1);
  return Cast(1 - Sum(Cast(is_swap, DType::kI64), {last}) % 2 * 2, packed.dtype());
}

}  // namespace frit::aten
