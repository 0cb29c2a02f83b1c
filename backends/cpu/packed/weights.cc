#include "frit/backends/cpu/packed/weights.h"

#include <algorithm>
#include <cstring>
#include <mutex>

#include "absl/hash/hash.h"
#include "frit/ir/primitives/views.h"
#include "frit/runtime/executable.h"

namespace frit::cpu::packed {
namespace {

template <typename Element>
void CopyElements(const MatrixBytes& from, int64_t rows, int64_t columns, int64_t width,
                  Element* to) {
  const auto* data = reinterpret_cast<const Element*>(from.data);
  const int64_t row_stride = from.row_stride;
  const int64_t column_stride = from.column_stride;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      to[row * width + column] = data[row * row_stride + column * column_stride];
    }
  }
}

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

void PackPanel(const MatrixBytes& from, int64_t rows, int64_t columns, int64_t width, std::byte* to,
               const Routines& routines) {
  const int64_t row_bytes = width * from.element_bytes;
  if (columns < width) std::memset(to, 0, rows * row_bytes);
  if (from.column_stride == 1) {
    const int64_t bytes = columns * from.element_bytes;
    for (int64_t row = 0; row < rows; ++row, to += row_bytes) {
      const std::byte* line = from.From(row, 0).data;
      int64_t done = 0;
      // Pieces of a fixed size are copied without a call.
      for (; done + 64 <= bytes; done += 64) std::memcpy(to + done, line + done, 64);
      if (done < bytes) std::memcpy(to + done, line + done, bytes - done);
    }
  } else if (from.element_bytes == 2) {
    CopyElements(from, rows, columns, width, reinterpret_cast<uint16_t*>(to));
  } else if (from.row_stride == 1) {
    routines.transpose(reinterpret_cast<const float*>(from.data), from.column_stride, columns, rows,
                       reinterpret_cast<float*>(to), width);
  } else {
    CopyElements(from, rows, columns, width, reinterpret_cast<float*>(to));
  }
}

}  // namespace frit::cpu::packed
