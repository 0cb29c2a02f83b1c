#include <algorithm>

#include "frit/backends/cpu/libraries/apis.h"
#include "frit/backends/cpu/packed/winograd.h"
#include "frit/passes/pass.h"

namespace frit::cpu {
namespace {

// A pass and not a choice of API, so that `disable_passes` can ask for the direct algorithm.
bool UseWinograd(Module& module, const passes::PassContext&) {
  // The weights grow up to fourfold, so this much goes to the layers that use each weight most.
  int64_t bytes_left = 128 << 20;
  std::vector<Op*> ops = module.body().AllOps();
  std::erase_if(ops, [&](const Op* op) {
    if (const int tile_size = WinogradTileSizeOf(*op)) {
      bytes_left -= packed::WinogradWeightBytes(*op, tile_size);
    }
    return (op->api() != kOnednnConvolution && op->api() != kPackedConvolution) ||
           packed::WinogradTileSize(*op) == 0;
  });
  std::ranges::stable_sort(ops, std::greater(), [](const Op* op) {
    return op->result().numel().hint() / op->result().size(3);
  });
  bool changed = false;
  for (Op* op : ops) {
    const int tile_size = packed::WinogradTileSize(*op);
    const int64_t bytes = packed::WinogradWeightBytes(*op, tile_size);
    if (bytes > bytes_left) continue;
    bytes_left -= bytes;
    op->set_api(!HasVaryingSizes(*op) ? kWinogradConvolution
                : tile_size == 2      ? kWinogradConvolution2x2
                                      : kWinogradConvolution4x4);
    changed = true;
  }
  return changed;
}

const bool kRegistered = passes::RegisterPass(
    {"WinogradConvolution", passes::PassKind::kGraph,
     "Computes large 3x3 convolutions on the CPU with fewer multiplications.", UseWinograd});

}  // namespace
}  // namespace frit::cpu
