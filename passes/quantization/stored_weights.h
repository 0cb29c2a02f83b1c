#pragma once

#include <optional>

#include "frit/frontend/quantized/ops.h"
#include "frit/ir/strided/view.h"

// Recognises constant weights behind the views, casts and scales that exporters write around them.
namespace frit::passes {

// A matrix with a row for each of a layer's outputs, as a view of `source`.
struct WeightView {
  Value source;
  int64_t rows = 0;
  int64_t depth = 0;
  // Whether `source` is dense as [depth, rows], and not as [rows, depth].
  bool is_transposed = false;

  // The matrix, dense, from the elements of `source`.
  Tensor Arranged(const Tensor& elements) const;
};

// Nothing unless the weight has plain sizes and some elements. Its first axis gives the rows, or
// with `is_transposed` the second of its two.
std::optional<WeightView> ViewOfWeight(Value weight, bool is_transposed = false);

// A weight whose elements are (code - zero)·scale.
struct ByteWeight {
  // u8 or i8, as [rows, depth].
  Tensor codes;
  // f32, as [rows, groups]. Each row is cut into equal groups.
  Tensor scales;
  Tensor zeros;
};

// Nothing unless the weight is in f32, and is made so of constant bytes.
std::optional<ByteWeight> ByteWeightOf(const WeightView& weight);
// Whether it has that form, which reads no element.
bool IsMadeOfBytes(Value source);

// The same numbers as constants, in 4 bits if they fit.
frontend::Groups AsGroups(const ByteWeight& weight, Module& module);
// The scales as halves, if that changes none.
Tensor Narrowed(const Tensor& scales);

}  // namespace frit::passes
