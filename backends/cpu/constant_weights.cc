#include "frit/backends/cpu/constant_weights.h"

#include <memory>
#include <mutex>
#include <string_view>
#include <vector>

#include "absl/hash/hash.h"
#include "frit/ir/primitives/views.h"
#include "frit/runtime/executable.h"

namespace frit::cpu {
namespace {

// Reuses a copy of `source` with this packing, if some kernel still holds one.
Tensor SharedCopy(const Tensor& source, const hlir::Packing& packing,
                  absl::FunctionRef<Tensor()> pack) {
  struct Entry {
    const void* address;
    // The address may hold other numbers by the next compilation.
    size_t hash;
    hlir::Packing packing;
    std::weak_ptr<std::byte> copy;
  };
  const size_t hash = absl::HashOf(std::string_view(source.data<char>(), source.num_bytes()));
  static std::mutex mutex;
  static auto* live = new std::vector<Entry>;
  const std::lock_guard lock(mutex);
  std::erase_if(*live, [](const Entry& entry) { return entry.copy.expired(); });
  for (const Entry& entry : *live) {
    if (entry.address != source.data() || entry.hash != hash || entry.packing != packing) continue;
    const std::shared_ptr<std::byte> copy = entry.copy.lock();
    if (copy != nullptr) return Tensor({DType::kU8, {packing.bytes}}, copy.get(), copy);
  }
  Tensor copy = pack();
  live->push_back({source.data(), hash, packing, copy.storage()});
  return copy;
}

}  // namespace

const Tensor* ConstantOf(Value value) {
  const Op* op = value.producer();
  if (op != nullptr && op->def().name() == kReshape) op = op->operand(0).producer();
  return op != nullptr && op->Is(kConstant) ? &DataOf(*op) : nullptr;
}

Tensor PackOnce(Value weight, const hlir::Packing& packing, const hlir::BuildOptions& options,
                absl::FunctionRef<void(const Tensor& from, std::byte* to)> pack) {
  const Tensor& source = *ConstantOf(weight);
  const auto packed = [&] {
    Tensor result = runtime::AllocateHostTensor({DType::kU8, {packing.bytes}});
    pack(source, result.data());
    return result;
  };
  return options.artifacts->Packed(source, packing, [&] {
    return weight.num_uses() == 1 ? packed() : SharedCopy(source, packing, packed);
  });
}

}  // namespace frit::cpu
