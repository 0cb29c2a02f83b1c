#pragma once

#include "frit/ir/primitives/primitives.h"

// Building blocks whose results have a size that depends on data. Each calls `ReadSize`, so it
// cannot be part of a decomposition.
namespace frit::aten {

// The row-major positions of the elements that are not zero.
Value TruePositions(Value x);
// Row-major positions as an index for each axis. This one reads no size.
Values Unraveled(Value positions, const Sizes& shape);

// The runs of equal entries along a tensor's first axis.
struct Runs {
  // Where each entry was, before any sorting. Equal entries keep their order.
  Value order;
  // For each entry in that order, whether it differs from the one before.
  Value is_first;
  // Where each run starts.
  Value starts;

  static Runs Find(Value x, bool sorts);
  // These three read no size. For each run, where its first entry was and how long it is.
  Value Firsts() const;
  Value Lengths() const;
  // For each entry where it was, the number of its run.
  Value Numbers() const;
};

}  // namespace frit::aten
