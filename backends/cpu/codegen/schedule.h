#pragma once

#include <cstdint>
#include <vector>

#include "frit/backends/cpu/isa.h"
#include "frit/hlir/kernel/generic_form.h"
#include "frit/hlir/kernel/stages.h"
#include "frit/runtime/machine.h"

namespace frit::cpu {

inline constexpr int kNoAxis = -1;

// With such a stride, whole vectors are loaded or stored, and shuffled.
inline constexpr int kLongestShortStride = 4;
inline bool IsShortStride(const Size& stride) {
  return stride.is_static() && stride.hint() >= 2 && stride.hint() <= kLongestShortStride;
}

// A node's values over all the reduction axes, kept in the task's scratch memory.
struct Stash {
  hlir::NodeId node;
  Size offset;
};

// A pass over the reduction axes, and how the CPU runs it.
struct Stage : hlir::Stage {
  // What this stage keeps, so that later ones need not compute it again.
  std::vector<Stash> stashes;
  // Loads whose next row this stage prefetches, while memory would otherwise be idle.
  std::vector<hlir::NodeId> prefetches;
  // The step along the vector axis, if that is a reduction axis.
  int lanes = 1;
};

// How a kernel form becomes loops. The innermost code handles a tile: `lanes` points along the
// vector axis, in as many registers as that takes, by `rows` points along the tile axis.
struct Schedule {
  int vector_axis = kNoAxis;
  int lanes = 1;
  int tile_axis = kNoAxis;
  int rows = 1;
  // Those of the masked steps that end an axis whose extent is symbolic.
  int masked_lanes = 1;
  // How many lanes one instruction picks by a vector of positions.
  int permuted_lanes = 1;
  // The bytes of the narrowest elements that one instruction loads under a mask.
  int least_masked_width = 4;

  // Outermost first.
  std::vector<int> parallel_loops;
  std::vector<int> reduction_loops;
  // The iterations of this many parallel loops are the units that threads share out.
  int num_shared_loops = 0;
  Size num_units = 1;
  Size max_tasks = 1;

  std::vector<Stage> stages;
  // The stores that are in no stage.
  std::vector<int> row_stores;

  // A contiguous copy of the factor that a product reads as vectors. It is filled inside the first
  // `panel_depth` parallel loops, and the loops within those reuse it.
  Stash panel{hlir::kNoNode, 0};
  int panel_depth = 0;
  Size scratch_bytes = 0;

  // The step of a parallel loop.
  int Step(int axis) const { return axis == vector_axis ? lanes : axis == tile_axis ? rows : 1; }
};

// Whether a load that is not contiguous along the vector axis can be read along `tile_axis` in a
// square, which is then transposed.
bool IsSquareAcross(const hlir::GenericForm& form, const hlir::GenericNode& load, int vector_axis,
                    int tile_axis);

Schedule MakeSchedule(const hlir::GenericForm& form, const Isa& isa,
                      const runtime::Machine& machine);

}  // namespace frit::cpu
