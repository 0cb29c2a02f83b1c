#include "frit/backends/cpu/quantized/routines.h"

#include "frit/backends/cpu/isa.h"
#include "frit/runtime/architecture.h"

namespace frit::cpu::quantized {

// A compiled file need not record this choice, since it changes neither the layout nor the sums.
const Routines& RoutinesFor(const Target& target) {
  if (IsaOf(target).name == kAvx512.name && runtime::HasWideByteDots()) return kAvx512VnniRoutines;
  return runtime::HasNarrowByteDots() ? kAvxVnniRoutines : kAvx2Routines;
}

}  // namespace frit::cpu::quantized
