#include "frit/backends/cpu/packed/few_queries.h"

#include <algorithm>
#include <cmath>

#include "frit/backends/cpu/packed/countdowns.h"
#include "frit/backends/cpu/packed/partition.h"
#include "frit/ir/process/interruption.h"

namespace frit::cpu::packed {
namespace {

using enum AttentionLayout::Operand;

// Each matrix's keys are cut into parts by their number alone, so that no bit depends on the
// threads. A part leaves a softmax of its own, and whichever worker ends a matrix's last part
// merges them.
constexpr int64_t kPartKeys = 256;

class Kernel : public runtime::Kernel {
 public:
  Kernel(const AttentionLayout& layout, const Routines& routines, int threads)
      : layout_(layout),
        routines_(routines),
        threads_(threads),
        part_floats_(RoundUp(layout.queries * (layout.value_size + 2), 16)) {}

  int64_t scratch_bytes() const override {
    return Countdowns::BytesFor(layout_.matrices) +
           layout_.matrices * PartsOf(layout_.keys) * part_floats_ * 4;
  }

  void Run(const runtime::Launch& launch) const override {
    // A cache may be nearly empty, so the work is judged by the keys in use.
    const int64_t keys = layout_.MatricesOf(layout_.matrices - 1, 0, launch.buffers).keys;
    const int workers = WorkersFor(
        1.0 * layout_.matrices * layout_.queries * keys * (layout_.depth + layout_.value_size),
        threads_);
    const int64_t parts = PartsOf(keys);
    const int64_t units = layout_.matrices * parts;
    const Countdowns unfinished(launch.scratch, parts);
    unfinished.Start(layout_.matrices);
    auto* const scratch =
        reinterpret_cast<float*>(launch.scratch + Countdowns::BytesFor(layout_.matrices));
    launch.pool.ShareOut(workers, units, 1, [&](int, int64_t first, int64_t end) {
      for (int64_t unit = first; unit < end && !IsInterrupted(); ++unit) {
        const int64_t matrix = unit / parts;
        const AttentionLayout::Matrices of = layout_.MatricesOf(matrix, 0, launch.buffers);
        Attend(of, of.keys * (unit % parts) / parts, of.keys * (unit % parts + 1) / parts,
               scratch + unit * part_floats_);
        if (unfinished.IsLast(matrix)) Merge(of, scratch + matrix * parts * part_floats_, parts);
      }
    });
  }

 private:
  // An even number, so that two workers have equal shares of any number of heads.
  static int64_t PartsOf(int64_t keys) {
    return keys <= kPartKeys / 2 ? 1 : 2 * CeilDiv(keys, 2 * kPartKeys);
  }

  // A part is the results, then the largest scores, and then the sums.
  void Attend(const AttentionLayout::Matrices& of, int64_t first_key, int64_t end_key,
              float* part) const {
    float* const largest = part + layout_.queries * layout_.value_size;
    routines_.attend_few({.queries = of[kQuery],
                          .keys = of[kKey],
                          .values = of[kValue],
                          .are_f16 = layout_.has_f16_keys,
                          .count = layout_.queries,
                          .first_key = first_key,
                          .end_key = end_key,
                          .depth = layout_.depth,
                          .value_size = layout_.value_size,
                          .scale = layout_.scale,
                          .fill = of[kFill],
                          .bias = of[kBias],
                          .largest = largest,
                          .sum = largest + layout_.queries,
                          .results = part});
  }

  void Merge(const AttentionLayout::Matrices& of, const float* first_part, int64_t parts) const {
    const int64_t size = layout_.value_size;
    for (int64_t query = 0; query < layout_.queries; ++query) {
      const float* const own_largest = first_part + layout_.queries * size + query;
      float largest = own_largest[0];
      for (int64_t part = 1; part < parts; ++part)
        largest = std::max(largest, own_largest[part * part_floats_]);
      const auto shrink = [&](int64_t part) {
        return std::exp(own_largest[part * part_floats_] - largest);
      };
      float sum = 0;
      for (int64_t part = 0; part < parts; ++part)
        sum += own_largest[part * part_floats_ + layout_.queries] * shrink(part);
      float* const out = const_cast<float*>(of[kOut].data) + query * of[kOut].row_stride;
      std::fill_n(out, size, 0.f);
      for (int64_t part = 0; part < parts; ++part) {
        const float factor = shrink(part) / (layout_.least_sum > sum ? layout_.least_sum : sum);
        const float* const result = first_part + part * part_floats_ + query * size;
        for (int64_t column = 0; column < size; ++column) out[column] += result[column] * factor;
      }
      if (of[kLogSumExp].data == nullptr) continue;
      const_cast<float*>(of[kLogSumExp].data)[query * of[kLogSumExp].row_stride] =
          largest + std::log(sum);
    }
  }

  const AttentionLayout layout_;
  const Routines& routines_;
  const int threads_;
  const int64_t part_floats_;
};

}  // namespace

bool HasFewQueries(const AttentionLayout& layout, const Routines& routines) {
  return layout.queries < routines.lanes && layout.depth % routines.lanes == 0 &&
         layout.value_size % routines.lanes == 0 && !layout.nan_rows_give_zeros &&
         layout.dropout.threshold == 0 && layout.HasDenseRows(kQuery) &&
         layout.HasDenseRows(kKey) && layout.HasDenseRows(kValue);
}

std::shared_ptr<runtime::Kernel> FewQueriesKernel(const AttentionLayout& layout,
                                                  const Routines& routines, int threads) {
  return std::make_shared<Kernel>(layout, routines, threads);
}

}  // namespace frit::cpu::packed
