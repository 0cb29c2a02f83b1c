#pragma once

#include <algorithm>

#include "frit/hlir/kernel/form.h"

namespace frit::hlir {

// Whether `store` may go to the memory of the buffer `read`: each element is then read only at the
// point that stores it. A backend must still do all of a point's loads before its stores.
inline bool MayOverwrite(const KernelForm& form, int read, const Store& store) {
  if (store.buffer < 0 || form.buffers[read].dtype != form.buffers[store.buffer].dtype ||
      form.buffers[read].num_bytes() != form.buffers[store.buffer].num_bytes() ||
      (form.VariesAlong(store.index) & form.reduction_axes()) != 0) {
    return false;
  }
  return std::ranges::all_of(form.nodes, [&](const Node& node) {
    return node.kind != Node::kLoad || node.buffer != read || node.index == store.index;
  });
}

}  // namespace frit::hlir
