#include "frit/compiler/weights/artifact_store.h"

#include <sys/mman.h>

#include <cstring>
#include <span>

#include "frit/ir/error.h"

namespace frit::compiler {
namespace {

// Pages that are never touched take no memory. What malloc gives may have been touched already.
Tensor UntouchedTensor(const TensorType& type) {
  constexpr int64_t kLeastMapping = 16 << 10;
  const int64_t bytes = type.num_bytes();
  if (bytes < kLeastMapping) return Tensor(type);
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    Throw(absl::StatusCode::kResourceExhausted, absl::StrCat("out of memory for ", type));
  }
  return Tensor(type, start,
                std::shared_ptr<void>(start, [bytes](void* at) { munmap(at, bytes); }));
}

// Copies the elements along `axes` from a packed copy to their places in the constant.
void UnpackAxes(std::span<const hlir::Packing::Axis> axes, const Tensor& packed, int64_t from,
                const Tensor& constant, int64_t to) {
  if (axes.empty()) {
    const int64_t width = ByteWidth(constant.dtype());
    Require(
        from >= 0 && from < packed.num_bytes() / width && to >= 0 && to < constant.num_elements(),
        "a packed weight's layout reaches outside it");
    std::memcpy(constant.data() + to * width, packed.data() + from * width, width);
    return;
  }
  for (int64_t index = 0; index < axes[0].size; ++index) {
    int64_t offset = 0;
    int64_t rest = index;
    for (const auto& [base, stride] : axes[0].digits) {
      offset += rest % base * stride;
      rest /= base;
    }
    UnpackAxes(axes.subspan(1), packed, from + offset, constant,
               to + index * axes[0].source_stride);
  }
}

}  // namespace

Tensor ArtifactStore::Constant::Find(const hlir::Packing& packing) const {
  for (const auto& [stored, copy] : copies) {
    if (stored == packing) return copy;
  }
  for (const auto& [stored, elements] : later_copies) {
    const std::shared_ptr<std::byte> copy = stored == packing ? elements.lock() : nullptr;
    if (copy != nullptr) return Tensor({DType::kU8, {packing.bytes}}, copy.get(), copy);
  }
  return {};
}

void ArtifactStore::Constant::Fill() {
  if (!is_hollow) return;
  std::memset(tensor.data(), 0, tensor.num_bytes());
  for (const auto& [packing, copy] : copies) {
    UnpackAxes(packing.axes, copy, 0, tensor, packing.source_offset);
  }
  is_hollow = false;
}

std::string ArtifactStore::Code(const std::string& key,
                                absl::FunctionRef<std::string()> name_generator,
                                absl::FunctionRef<std::string()> generate) {
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = code_.find(key); found != code_.end()) return found->second;
  }
  ++num_generated_;
  std::string code = source_.Code(key, name_generator, generate);
  const std::lock_guard lock(mutex_);
  return code_[key] = std::move(code);
}

Tensor ArtifactStore::Packed(const Tensor& constant, const hlir::Packing& packing,
                             absl::FunctionRef<Tensor()> pack) {
  std::unique_lock lock(mutex_);
  Constant& entry = constants_[KeyOf(constant)];
  if (Tensor copy = entry.Find(packing)) return copy;
  if (!entry.tensor) entry.tensor = constant;
  entry.Fill();
  lock.unlock();

  ++num_packed_;
  Tensor copy = source_.Packed(constant, packing, pack);
  if (shared_ != nullptr) copy = shared_->Share(copy);

  lock.lock();
  if (Tensor other_threads = entry.Find(packing)) return other_threads;
  if (is_sealed_) {
    std::erase_if(entry.later_copies, [](const auto& later) { return later.second.expired(); });
    entry.later_copies.emplace_back(packing, copy.storage());
  } else {
    entry.copies.emplace_back(packing, copy);
  }
  return copy;
}

PackedCopies ArtifactStore::CopiesOf(const Tensor& constant) const {
  const std::lock_guard lock(mutex_);
  const auto found = constants_.find(KeyOf(constant));
  return found == constants_.end() ? PackedCopies() : found->second.copies;
}

void ArtifactStore::Add(const Tensor& constant, PackedCopies copies) {
  const std::lock_guard lock(mutex_);
  constants_[KeyOf(constant)] = {constant, std::move(copies)};
}

Tensor ArtifactStore::AddHollow(const TensorType& type, PackedCopies copies) {
  Tensor hollow = UntouchedTensor(type);
  const std::lock_guard lock(mutex_);
  constants_[KeyOf(hollow)] = {hollow, std::move(copies), /*is_hollow=*/true};
  return hollow;
}

void ArtifactStore::Forget(const Tensor& constant) {
  const std::lock_guard lock(mutex_);
  constants_.erase(KeyOf(constant));
}

void ArtifactStore::Fill(const Tensors& constants) {
  const std::lock_guard lock(mutex_);
  for (const Tensor& constant : constants) {
    const auto found = constants_.find(KeyOf(constant));
    if (found != constants_.end()) found->second.Fill();
  }
}

void ArtifactStore::Seal() {
  const std::lock_guard lock(mutex_);
  is_sealed_ = true;
}

}  // namespace frit::compiler
