#include "frit/backends/cpu/packed/routines.h"

#include "frit/backends/cpu/isa.h"

namespace frit::cpu::packed {

bool HasRoutines() { return CanRun(kAvx2); }

const Routines& RoutinesFor(const Target& target) {
  return IsaOf(target).name == kAvx512.name ? kAvx512Routines : kAvx2Routines;
}

}  // namespace frit::cpu::packed
