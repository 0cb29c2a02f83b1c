#pragma once

#include <cstdint>

#include "frit/backends/cpu/quantized/routines.h"
#include "frit/frontend/quantized/ops.h"
#include "frit/hlir/backend.h"

// Packs constant weights into strips. The layout depends on neither the instruction set nor a
// call's sizes, so all of a weight's readers share one copy.
namespace frit::cpu::quantized {

// A matrix of bytes with a row for each output, whose rows come in equal groups. Each group starts
// a strip.
struct Strips {
  Strips(Value weight, int64_t groups);

  int64_t bytes() const { return groups * strips * strip_bytes; }
  // With `with_sums`, an i32 follows for each of the strips' columns: the sum of its i8 weights.
  Tensor Pack(Value weight, bool with_sums, const hlir::BuildOptions& options) const;

  int64_t groups;
  // These two are of one group.
  int64_t columns;
  int64_t strips;
  int64_t row_bytes;
  int64_t strip_bytes;
};

// A `frontend::Groups` of constants, as a kernel holds it.
class PackedGroups {
 public:
  static bool CanPack(const frontend::Groups& groups);

  // Appends its two or three parts to `constants`.
  PackedGroups(const frontend::Groups& groups, const hlir::BuildOptions& options,
               Tensors& constants);

  // Its sizes, with no pointers.
  const GroupedWeight& sizes() const { return weight_; }
  // `constants` are the kernel's, in a run.
  GroupedWeight In(std::byte* const* constants) const;

 private:
  GroupedWeight weight_;
  size_t first_constant_;
  bool has_zeros_;
};

}  // namespace frit::cpu::quantized
