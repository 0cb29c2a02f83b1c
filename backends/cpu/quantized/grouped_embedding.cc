// Looks rows up in the strips that a product reads too, so that a tied weight is held once.

#include <algorithm>
#include <memory>

#include "frit/backends/cpu/packed/partition.h"
#include "frit/backends/cpu/quantized/kernels.h"
#include "frit/backends/cpu/quantized/ops.h"
#include "frit/backends/cpu/quantized/strips.h"
#include "frit/ir/error.h"
#include "frit/ir/tensor/elements.h"

namespace frit::cpu::quantized {
namespace {

using frontend::kBlockSize;

// Its buffers are the indices, the weight's parts and the result.
class GroupedEmbeddingKernel : public runtime::Kernel {
 public:
  GroupedEmbeddingKernel(const GroupedEmbedding& embedding, const hlir::BuildOptions& options,
                         Tensors& constants)
      : weight_(embedding.weight, options, constants),
        is_rotated_(embedding.weight.is_rotated),
        result_slot_(1 + std::ssize(constants)),
        count_(embedding.indices.num_elements()) {
    // About how many multiply-adds take as long as one element.
    constexpr double kWorkPerElement = 32;
    workers_ = packed::WorkersFor(kWorkPerElement * count_ * weight_.sizes().depth,
                                  options.pool->num_threads());
  }

  void Run(const runtime::Launch& launch) const override {
    const auto* indices = reinterpret_cast<const int64_t*>(launch.buffers[0]);
    const GroupedWeight weight = weight_.In(launch.buffers + 1);
    if (std::any_of(indices, indices + count_,
                    [&](int64_t row) { return row < 0 || row >= weight.columns; })) {
      launch.state->error = launch.first_error;
      return;
    }
    auto* const result = reinterpret_cast<float*>(launch.buffers[result_slot_]);
    launch.pool.ParallelFor(workers_, [&](int worker) {
      for (int64_t pick = count_ * worker / workers_; pick < count_ * (worker + 1) / workers_;
           ++pick) {
        float* const row = result + pick * weight.depth;
        weight.bits == 4 ? Widen<4>(weight, indices[pick], row)
                         : Widen<8>(weight, indices[pick], row);
        for (int64_t start = 0; is_rotated_ && start < weight.depth; start += kBlockSize)
          frontend::RotateBlock(row + start);
      }
    });
  }

 private:
  template <int kBits>
  static void Widen(const GroupedWeight& weight, int64_t row, float* to) {
    constexpr size_t kLineDepth = 32 / kBits;
    const int64_t strip = row / kStripColumns;
    const int64_t column = row % kStripColumns;
    const auto* words =
        reinterpret_cast<const uint32_t*>(weight.codes + strip * weight.strip_bytes) + column;
    for (int64_t group = 0; group < weight.groups; ++group) {
      const auto coefficient = [&](const Coefficients& of) {
        const int64_t index = (strip * weight.groups + group) * kStripColumns + column;
        return static_cast<float>(
            LoadScalar(of.dtype, of.data + index * ByteWidth(of.dtype)).AsDouble());
      };
      const float scale = coefficient(weight.scales);
      const float zero =
          weight.zeros.data != nullptr ? coefficient(weight.zeros) : 1 << (kBits - 1);
      const size_t end = std::min(weight.depth, (group + 1) * weight.group_size);
      for (size_t k = group * weight.group_size; k < end; ++k) {
        const uint32_t code =
            (words[k / kLineDepth * kStripColumns] >> k % kLineDepth * kBits) & ((1 << kBits) - 1);
        to[k] = (static_cast<float>(code) - zero) * scale;
      }
    }
  }

  PackedGroups weight_;
  bool is_rotated_;
  int64_t result_slot_;
  int64_t count_;
  int workers_;
};

}  // namespace

bool CanRunGroupedEmbedding(const Op& op) {
  return PackedGroups::CanPack(GroupedEmbeddingOf(op).weight);
}

hlir::BuiltKernel BuildGroupedEmbedding(const Op& op, const hlir::BuildOptions& options) {
  Require(CanRunGroupedEmbedding(op), "takes only constant weights, whose groups are whole lines");
  const GroupedEmbedding embedding = GroupedEmbeddingOf(op);
  hlir::BuiltKernel built{.reads = {embedding.indices},
                          .writes = op.results(),
                          .checks = {absl::StrCat(op.Describe(), ": an index is out of range for ",
                                                  embedding.weight.codes.size(0), " rows")}};
  built.kernel = std::make_shared<GroupedEmbeddingKernel>(embedding, options, built.constants);
  return built;
}

}  // namespace frit::cpu::quantized
