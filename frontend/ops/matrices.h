#pragma once

#include <string_view>

#include "frit/frontend/ops/support.h"

// What the linear algebra ops and their gradients share. Matrices are in the last two axes, and the
// axes before those broadcast.
namespace frit::aten {

// Building blocks on f64, each with a gradient rule of its own.
//
// qr_factor(x, complete) gives (q, r).
inline constexpr std::string_view kQrFactor = "qr_factor";
// determinant(x).
inline constexpr std::string_view kDeterminant = "determinant";
// pseudo_inverse(x, atol, rtol, is_symmetric) drops the singular values that are at most atol, or
// rtol times the largest.
inline constexpr std::string_view kPseudoInverse = "pseudo_inverse";

// The op's argument as f64, in which all of these compute. It must be matrices of f32 or f64.
Value MatricesOf(const Op& op, std::string_view parameter);
Value SquaresOf(const Op& op, std::string_view parameter);
// Gives each float the dtype of the op's first operand.
Values Narrowed(const Op& op, Values results);

inline Value Transposed(Value x) { return SwapAxes(x, -1, -2); }
inline Value Lower(Value x, int64_t diagonal = 0) { return Aten("tril.default", {x, diagonal}); }
inline Value Upper(Value x, int64_t diagonal = 0) { return Aten("triu.default", {x, diagonal}); }
inline Value DiagonalOf(Value x) { return Diagonal(x, 0, x.rank() - 2, x.rank() - 1); }
inline Value AsRow(Value x) { return Unsqueeze(x, x.rank() - 1); }
inline Value AsColumn(Value x) { return Unsqueeze(x, x.rank()); }
inline Value Rows(Value x, Size start, Size count) { return Narrow(x, x.rank() - 2, start, count); }
inline Value Columns(Value x, Size start, Size count) {
  return Narrow(x, x.rank() - 1, start, count);
}
Value IdentityMatrix(Value like, Size rows, Size columns);
inline Value IdentityLike(Value x) { return IdentityMatrix(x, x.dim(-2), x.dim(-1)); }
// The results of a host op, or of a building block.
Values Factors(std::string_view name, Arguments arguments);

enum Triangle : uint8_t { kLower, kUpper, kUnitLower, kUnitUpper };
// x, where a x = b. It reads only that triangle of a.
Value SolveTriangular(Value a, Triangle triangle, Value b);
// x, where x a = b.
Value SolveTriangularFromRight(Value a, Triangle triangle, Value b);

struct LuFactors {
  static LuFactors Of(Value x);

  Value lower() const;
  Value upper() const;
  // x, where a x = b, or where a's transpose is in a's place.
  Value Solve(Value b, bool transposes = false) const;
  // From the order of a's rows to that of the factors', and back.
  Value Pivoted(Value rows) const;
  Value Unpivoted(Value rows) const;
  // 1 or -1.
  Value Parity() const;

  // As frontend::kLuFactor gives them.
  Value packed;
  Value pivots;
  Value info;
};

}  // namespace frit::aten
