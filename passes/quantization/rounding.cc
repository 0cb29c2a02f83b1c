#include "frit/passes/quantization/rounding.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

#include "frit/frontend/quantized/ops.h"
#include "frit/ir/process/interruption.h"
#include "frit/runtime/executable.h"

namespace frit::passes {
namespace {

using frontend::kBlockSize;

// A block of this many rows is rounded at once, with a row in each lane.
constexpr int kLanes = 4;
using Lanes = float __attribute__((vector_size(4 * kLanes)));
using Integers = int32_t __attribute__((vector_size(4 * kLanes)));
using BlockOfRows = Lanes[kBlockSize];

constexpr int64_t kRowsPerTask = 64;

// Rows of the weight in f32, padded with zeros.
class RowReader {
 public:
  RowReader(const Tensor& weight, int64_t padded_depth)
      : weight_(weight), depth_(weight.shape()[1]), row_(padded_depth) {}

  const std::vector<float>& Read(int64_t row) {
    const int64_t start = row * depth_;
    if (weight_.dtype() == DType::kBF16) {
      const uint16_t* from = weight_.data<uint16_t>() + start;
      for (int64_t k = 0; k < depth_; ++k) row_[k] = std::bit_cast<float>(uint32_t{from[k]} << 16);
      return row_;
    }
    Tensor one({weight_.dtype(), {depth_}}, weight_.data() + start * ByteWidth(weight_.dtype()));
    if (one.dtype() != DType::kF32) one = one.CastTo(DType::kF32);
    std::copy_n(one.data<float>(), depth_, row_.begin());
    return row_;
  }

 private:
  const Tensor& weight_;
  int64_t depth_;
  std::vector<float> row_;
};

// Each column's root mean square over that of the whole matrix.
Tensor ColumnSizes(const Tensor& weight, int64_t padded_depth) {
  // A tiny column would only have its rounding errors magnified in the inputs' blocks.
  constexpr double kMostFactor = 16;
  Floats squares(padded_depth);
  RowReader reader(weight, padded_depth);
  for (int64_t row = 0; row < weight.shape()[0]; ++row) {
    const float* numbers = reader.Read(row).data();
    for (int64_t k = 0; k < padded_depth; ++k) squares[k] += double{numbers[k]} * numbers[k];
  }
  double mean = 0;
  for (const double square : squares) mean += square / static_cast<double>(weight.shape()[1]);
  for (double& square : squares) {
    square = mean > 0 ? std::clamp(std::sqrt(square / mean), 1 / kMostFactor, kMostFactor) : 1;
  }
  return Tensor::FromDoubles({DType::kF32, {padded_depth}}, squares);
}

Lanes Steps(Lanes x, float lowest, float highest) {
  constexpr float kRounder = 0x1.8p23f;
  x = x > lowest ? x : Lanes{} + lowest;
  x = x < highest ? x : Lanes{} + highest;
  return (x + kRounder) - kRounder;
}

// The codes reach one step further below zero than above it. So a scale takes the sign that puts
// the block's largest magnitude there.
Lanes ScaleOf(const BlockOfRows& block, int64_t bits) {
  const auto steps = static_cast<float>(1 << (bits - 1));
  Lanes least{};
  Lanes most{};
  for (const Lanes x : block) {
    least = x < least ? x : least;
    most = x > most ? x : most;
  }
  const Lanes peak = most > -least ? -most : -least;
  Lanes best = peak / steps;
  if (bits == 8) return best;
  // With so few steps, one that clips the peak or wastes a step often fits the others better.
  Lanes best_fit{};
  for (const float reach : {7.f, 7.5f, 8.f, 8.5f}) {
    const Lanes inverse = 1 / peak;
    Lanes along{};
    Lanes squares{};
    for (const Lanes x : block) {
      const Lanes code = Steps(x * inverse * reach, -steps, steps - 1);
      along += code * x;
      squares += code * code;
    }
    // The least-squares scale for these codes. A block of zeros gives NaN or 0, which is no better.
    const Lanes scale = along / squares;
    const Lanes fit = scale * inverse * along * inverse;
    best = fit > best_fit ? scale : best;
    best_fit = fit > best_fit ? fit : best_fit;
  }
  return best;
}

// A scale is a bf16, which has the range of any weight. Its few digits cost little, because the
// codes are chosen after it is rounded. With 8 bits it rounds up, or it could clip a whole step.
Integers Bf16BitsOf(Lanes scale, int bits) {
  return (std::bit_cast<Integers>(scale) + (bits == 8 ? 0xFFFF : 0x8000)) >> 16;
}

class Rounder {
 public:
  Rounder(const Tensor& weight, const RoundingScheme& scheme)
      : weight_(weight),
        scheme_(scheme),
        rows_(weight.shape()[0]),
        blocks_(CeilDiv(weight.shape()[1], kBlockSize)),
        made_{runtime::AllocateHostTensor({DType::kU8, {rows_, blocks_ * block_bytes()}}),
              Tensor({DType::kBF16, {rows_, blocks_}})},
        multipliers_(blocks_ * kBlockSize, scheme.is_rotated ? 1.f / kBlockSize : 1) {
    if (!scheme.equalises_columns) return;
    made_.factors = ColumnSizes(weight, blocks_ * kBlockSize);
    for (size_t k = 0; k < multipliers_.size(); ++k)
      multipliers_[k] /= made_.factors.data<float>()[k];
  }

  // Returns false if a weight is not finite.
  bool RoundRows(int64_t first, int64_t end) const {
    RowReader reader(weight_, blocks_ * kBlockSize);
    std::vector<Lanes> columns(blocks_ * kBlockSize);
    Lanes zero_if_finite{};
    for (int64_t top = first; top < end; top += kLanes) {
      const int64_t count = std::min<int64_t>(kLanes, end - top);
      for (int lane = 0; lane < count; ++lane) {
        const float* numbers = reader.Read(top + lane).data();
        for (size_t k = 0; k < columns.size(); ++k) columns[k][lane] = numbers[k];
      }
      for (int64_t index = 0; index < blocks_; ++index) {
        BlockOfRows block;
        for (int k = 0; k < kBlockSize; ++k) {
          block[k] = columns[index * kBlockSize + k] * multipliers_[index * kBlockSize + k];
        }
        if (scheme_.is_rotated) frontend::RotateBlock(block);
        for (const Lanes x : block) zero_if_finite += x * 0.f;
        Store(block, top, count, index);
      }
    }
    return zero_if_finite[0] + zero_if_finite[1] + zero_if_finite[2] + zero_if_finite[3] == 0;
  }

  const RoundedWeight& made() const { return made_; }

 private:
  int64_t block_bytes() const { return kBlockSize * scheme_.bits / 8; }

  void Store(const BlockOfRows& block, int64_t top, int64_t count, int64_t index) const {
    const int bits = static_cast<int>(scheme_.bits);
    const auto steps = static_cast<float>(1 << (bits - 1));
    const Integers stored = Bf16BitsOf(ScaleOf(block, bits), bits);
    const auto scale = std::bit_cast<Lanes>(stored << 16);
    // A scale that is too small to invert leaves its block as zeros.
    const Lanes inverse = scale > 1e-37f || scale < -1e-37f ? 1 / scale : Lanes{};
    Integers words[kBlockSize / 4] = {};
    for (int k = 0; k < kBlockSize; ++k) {
      const Lanes code = Steps(block[k] * inverse, -steps, steps - 1) + steps;
      words[k * bits / 32] |= __builtin_convertvector(code, Integers) << (k * bits % 32);
    }
    for (int lane = 0; lane < count; ++lane) {
      const int64_t position = (top + lane) * blocks_ + index;
      made_.scales.data<int16_t>()[position] = static_cast<int16_t>(stored[lane]);
      int32_t* to = made_.codes.data<int32_t>() + position * bits;
      for (int word = 0; word < bits; ++word) to[word] = words[word][lane];
    }
  }

  const Tensor& weight_;
  RoundingScheme scheme_;
  int64_t rows_;
  int64_t blocks_;
  RoundedWeight made_;
  std::vector<float> multipliers_;
};

}  // namespace

std::optional<RoundedWeight> RoundWeight(const Tensor& weight, const RoundingScheme& scheme,
                                         runtime::ThreadPool& pool) {
  const Rounder rounder(weight, scheme);
  const int64_t rows = weight.shape()[0];
  std::atomic<bool> is_finite = true;
  pool.ParallelFor(static_cast<int>(CeilDiv(rows, kRowsPerTask)), [&](int task) {
    const int64_t first = task * kRowsPerTask;
    if (!IsInterrupted() && !rounder.RoundRows(first, std::min(first + kRowsPerTask, rows)))
      is_finite = false;
  });
  CheckInterruption();
  return is_finite ? std::optional(rounder.made()) : std::nullopt;
}

}  // namespace frit::passes
