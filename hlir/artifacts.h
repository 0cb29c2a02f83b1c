#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "frit/ir/tensor/tensor.h"

namespace frit::hlir {

// Says where each element of a constant lies in a kernel's packed copy of it. That is enough to
// undo the packing, so a `.fritx` file need not hold the original too. Offsets and strides count
// elements.
struct Packing {
  // An index is written in mixed radix, lowest digit first, and each digit has a stride in the
  // copy.
  struct Digit {
    int64_t base = 1;
    int64_t stride = 0;
    bool operator==(const Digit&) const = default;
  };
  struct Axis {
    int64_t size = 1;
    int64_t source_stride = 0;
    std::vector<Digit> digits;
    bool operator==(const Axis&) const = default;
  };

  int64_t bytes = 0;
  int64_t source_offset = 0;
  std::vector<Axis> axes;
  // If the packing cannot be undone, this names it, and the axes are not used.
  std::string transform;

  bool operator==(const Packing&) const = default;
};

// A store for the two things that take long to make when a kernel is built: machine code and packed
// weights. A backend gets both through this interface, so that a `.fritx` file or the disk cache
// can supply them ready-made. The base class stores nothing. Safe to call from many threads at
// once.
class Artifacts {
 public:
  virtual ~Artifacts() = default;

  // `key` must say what the code does and how it is called, since a later version of Frit may look
  // it up. `name_generator` gives a name that differs between builds of the code generator.
  virtual std::string Code(const std::string& /*key*/,
                           absl::FunctionRef<std::string()> /*name_generator*/,
                           absl::FunctionRef<std::string()> generate) {
    return generate();
  }

  // Only `pack` may read the elements of `constant`.
  virtual Tensor Packed(const Tensor& /*constant*/, const Packing& /*packing*/,
                        absl::FunctionRef<Tensor()> pack) {
    return pack();
  }
};

}  // namespace frit::hlir
