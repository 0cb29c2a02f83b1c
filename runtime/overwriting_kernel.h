#pragma once

#include "frit/runtime/kernel.h"

namespace frit::runtime {

// A kernel that can put a result in the place of an operand.
class OverwritingKernel : public Kernel {
 public:
  // Whether these two of a launch's buffers, a read and a write, may be the same memory.
  virtual bool MayOverwrite(int read, int write) const = 0;
};

}  // namespace frit::runtime
