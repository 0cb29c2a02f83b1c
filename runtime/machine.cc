#include "frit/runtime/machine.h"

namespace frit::runtime {

const Machine& ThisMachine() {
  static const Machine machine;
  return machine;
}

}  // namespace frit::runtime
