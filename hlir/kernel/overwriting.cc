#include "frit/hlir/kernel/overwriting.h"

#include <algorithm>

namespace frit::hlir {

bool MayOverwrite(const KernelForm& form, int read, const Store& store) {
  if (store.buffer < 0 || form.buffers[read].dtype != form.buffers[store.buffer].dtype ||
      form.buffers[read].num_bytes() != form.buffers[store.buffer].num_bytes() ||
      form.IsFull(store)) {
    return false;
  }
  return std::ranges::all_of(form.nodes, [&](const Node& node) {
    return node.kind != Node::kLoad || node.buffer != read || node.index == store.index;
  });
}

std::vector<Overwrite> OverwritesOf(const KernelForm& form) {
  std::vector<Overwrite> overwrites;
  for (int read = 0; read < form.num_reads; ++read) {
    for (const Store& store : form.stores) {
      if (MayOverwrite(form, read, store))
        overwrites.push_back({read, store.buffer - form.num_reads});
    }
  }
  return overwrites;
}

}  // namespace frit::hlir
