#include "frit/hlir/kernel/overwriting.h"

#include <algorithm>

namespace frit::hlir {

bool MayOverwrite(const GenericForm& form, int read, const GenericStore& store) {
  if (store.buffer < 0 || form.buffers[read].dtype != form.buffers[store.buffer].dtype ||
      !Same(form.buffers[read].num_bytes(), form.buffers[store.buffer].num_bytes()) ||
      form.IsFull(store)) {
    return false;
  }
  return std::ranges::all_of(form.nodes, [&](const GenericNode& node) {
    return node.kind != GenericNode::kLoad || node.buffer != read || node.index == store.index;
  });
}

std::vector<Overwrite> OverwritesOf(const GenericForm& form) {
  std::vector<Overwrite> overwrites;
  for (int read = 0; read < form.num_reads; ++read) {
    for (const GenericStore& store : form.stores) {
      if (MayOverwrite(form, read, store))
        overwrites.push_back({read, store.buffer - form.num_reads});
    }
  }
  return overwrites;
}

}  // namespace frit::hlir
