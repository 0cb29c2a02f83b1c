#include "frit/compiler/weights/shared_tensors.h"

#include <algorithm>
#include <string_view>

#include "absl/hash/hash.h"
#include "frit/hlir/graph.h"
#include "frit/ir/primitives/views.h"

namespace frit::compiler {
namespace {

// A few samples tell nearly all weights apart, and a match is compared in full anyway. The
// alignment counts too, because packed weights rely on theirs.
size_t SampleHash(const Tensor& tensor) {
  constexpr size_t kSamples = 8;
  constexpr size_t kLine = 64;
  const std::string_view bytes(tensor.data<char>(), tensor.num_bytes());
  size_t hash = absl::HashOf(tensor.shape(), reinterpret_cast<uintptr_t>(bytes.data()) % kLine);
  for (size_t start = 0; start < bytes.size(); start += std::max(kLine, bytes.size() / kSamples)) {
    hash = absl::HashOf(hash, bytes.substr(start, kLine));
  }
  return hash;
}

}  // namespace

Tensor SharedTensors::Share(const Tensor& tensor) {
  const size_t hash = SampleHash(tensor);
  const std::lock_guard lock(mutex_);
  if (by_hash_.size() >= next_sweep_) {
    std::erase_if(by_hash_, [](const auto& entry) { return entry.second.elements.expired(); });
    next_sweep_ = 2 * by_hash_.size() + 1;
  }
  for (auto [entry, end] = by_hash_.equal_range(hash); entry != end; ++entry) {
    const std::shared_ptr<std::byte> elements = entry->second.elements.lock();
    if (elements == nullptr || entry->second.type != tensor.type()) continue;
    Tensor earlier(tensor.type(), elements.get(), elements);
    if (earlier.data() == tensor.data() || earlier == tensor) return earlier;
  }
  by_hash_.emplace(hash, Entry{tensor.type(), tensor.storage()});
  return tensor;
}

void SharedTensors::ShareData(Module& module) {
  for (Op* op : module.body().AllOps()) {
    if (hlir::IsData(*op)) op->SetArgument("value", Share(DataOf(*op)));
  }
}

}  // namespace frit::compiler
