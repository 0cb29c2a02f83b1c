// Finding the elements that a mask picks, those of some ranks, and places in sorted lines.

#include <algorithm>
#include <bit>

#include "frit/frontend/host_ops/families.h"
#include "frit/frontend/host_ops/ordering.h"

namespace frit::frontend {
namespace {

Value MaskOf(const Op& op) {
  Require(op.operand(0).dtype() == DType::kBool, "the mask must be bool, not ", op.operand(0));
  return op.operand(0);
}

SymbolicTypes InferCount(const Op& op) {
  MaskOf(op);
  return {{DType::kI64, {}}};
}

HostWork PlanCount(const Op& op) {
  return {.run = [size = op.operand(0).num_elements()](HostBuffers buffers, int64_t, int64_t) {
    *As<int64_t>(buffers[1]) = size - std::count(buffers[0], buffers[0] + size, std::byte{0});
  }};
}

Values DecomposeCount(const Op& op) {
  return {ReduceSum(Cast(MaskOf(op), DType::kI64), Iota(op.operand(0).rank()))};
}

SymbolicTypes InferPositions(const Op& op) {
  MaskOf(op);
  return {{DType::kI64, {op["size"].size()}}};
}

HostWork PlanPositions(const Op& op) {
  return {.run = [length = op.operand(0).num_elements(), size = op["size"].integer()](
                     HostBuffers buffers, int64_t, int64_t) {
    auto* positions = As<int64_t>(buffers[1]);
    int64_t count = 0;
    // A branch on the mask would be mispredicted.
    for (int64_t position = 0; position < length && count < size; ++position) {
      positions[count] = position;
      count += buffers[0][position] != std::byte{0} ? 1 : 0;
    }
    std::fill(positions + count, positions + size, -1);
  }};
}

// Each position goes to its rank among the true ones, or else to a spare place at the end.
Values DecomposePositions(const Op& op) {
  const Value mask = Reshape(MaskOf(op), {op.operand(0).numel()});
  const Size size = op["size"].size();
  const Value places = Select(mask, Min(Cumsum(Cast(mask, DType::kI64), 0) - 1, size), size);
  const Value all = Scatter(Fill(op.module(), {size + 1}, -1, DType::kI64), {places}, {0},
                            Arange(op.module(), mask.dim(0)), "assign");
  return {SliceAxis(all, 0, 0, size)};
}

SymbolicTypes InferTop(const Op& op) {
  const Value x = op.operand(0);
  const Size count = op["count"].size();
  const Sizes rows = LeadingSizes(x, 1);
  Require(count >= 0 && count <= x.dim(-1), "cannot take ", count, " elements from ", x);
  return {{DType::kI64, primitives::Joined(rows, {count})}};
}

HostWork PlanTop(const Op& op) {
  const Value x = op.operand(0);
  const LineOrder order(x.dtype(), x.size(-1), op["descending"].boolean());
  return {NumLeading(x, 1), 4 * x.size(-1),
          [order, line_bytes = x.size(-1) * ByteWidth(x.dtype()), count = op.result().size(-1)](
              HostBuffers buffers, int64_t first, int64_t end) {
            for (int64_t row = first; row < end; ++row) {
              order.Find(buffers[0] + row * line_bytes, 0, count,
                         As<int64_t>(buffers[1]) + row * count, 1, buffers.scratch);
            }
          },
          order.scratch_bytes()};
}

Values DecomposeTop(const Op& op) {
  return {
      SliceAxis(Argsort(op.operand(0), -1, op["descending"].boolean()), -1, 0, op["count"].size())};
}

SymbolicTypes InferRanked(const Op& op) {
  const Value x = op.operand(0);
  const SymbolicType type{DType::kI64, primitives::Joined(LeadingSizes(x, 1), {1})};
  Require(x.dim(-1) > 0, "no element of ", x, " has a rank");
  RequireType("the rank", op.operand(1), type);
  return {type};
}

HostWork PlanRanked(const Op& op) {
  const Value x = op.operand(0);
  const LineOrder order(x.dtype(), x.size(-1), /*descending=*/false);
  return {NumLeading(x, 1), 16 * x.size(-1),
          [order, length = x.size(-1), width = ByteWidth(x.dtype())](HostBuffers buffers,
                                                                     int64_t first, int64_t end) {
            for (int64_t row = first; row < end; ++row) {
              const int64_t rank = std::clamp<int64_t>(As<int64_t>(buffers[1])[row], 0, length - 1);
              order.Find(buffers[0] + row * length * width, rank, 1, As<int64_t>(buffers[2]) + row,
                         1, buffers.scratch);
            }
          },
          order.scratch_bytes()};
}

// From each line along the last axis.
Value Picked(Value lines, Value positions) {
  const Size rows = NumElements(LeadingSizes(lines, 1));
  const Value row_numbers = Reshape(Arange(lines.module(), rows), {rows, 1});
  return Reshape(Gather(Reshape(lines, {rows, lines.dim(-1)}),
                        {row_numbers, Reshape(positions, {rows, positions.dim(-1)})}, {0, 1}),
                 positions.sizes());
}

Values DecomposeRanked(const Op& op) {
  const Value x = op.operand(0);
  return {Picked(Argsort(x, -1, /*descending=*/false), Min(Max(op.operand(1), 0), x.dim(-1) - 1))};
}

SymbolicTypes InferSearch(const Op& op) {
  const Value boundaries = op.operand(0);
  const Value x = op.operand(1);
  if (x.dtype() != DType::kI64) RequireF32OrF64(x);
  Require(x.rank() == 2 && boundaries.rank() == 2 && boundaries.dtype() == x.dtype() &&
              boundaries.dim(0) == x.dim(0),
          "cannot search ", boundaries, " for ", x);
  return {{DType::kI64, x.sizes()}};
}

// It probes where PyTorch does, which shows if a boundary is NaN. Several searches go in step, so
// that their loads overlap.
template <typename T>
void Search(const T* boundaries, int64_t length, const T* x, int64_t count, bool right,
            int64_t* found) {
  constexpr int64_t kAtOnce = 32;
  for (int64_t first = 0; first < count; first += kAtOnce) {
    const int64_t size = std::min(kAtOnce, count - first);
    int64_t lefts[kAtOnce];
    std::fill_n(lefts, size, length);
    std::fill_n(found + first, size, 0);
    for (int64_t reach = length; reach > 0; reach /= 2) {
      for (int64_t i = 0; i < size; ++i) {
        const int64_t half = lefts[i] >> 1;
        const T boundary = boundaries[std::min(found[first + i] + half, length - 1)];
        const bool stays = right ? boundary > x[first + i] : boundary >= x[first + i];
        const int64_t goes_on = -static_cast<int64_t>(!stays & (lefts[i] > 0));
        found[first + i] += (half + 1) & goes_on;
        lefts[i] = half - (~lefts[i] & 1 & goes_on);
      }
    }
  }
}

template <typename T>
HostWork PlanSearchOf(const Op& op) {
  const int64_t length = op.operand(0).size(1);
  return {op.result().num_elements(), 8 * static_cast<int64_t>(std::bit_width<uint64_t>(length)),
          [length, columns = op.result().size(1), right = op["right"].boolean()](
              HostBuffers buffers, int64_t first, int64_t end) {
            for (int64_t count = 0; first < end; first += count) {
              count = std::min(end - first, columns - first % columns);
              Search(As<T>(buffers[0]) + first / columns * length, length,
                     As<T>(buffers[1]) + first, count, right, As<int64_t>(buffers[2]) + first);
            }
          }};
}

HostWork PlanSearch(const Op& op) {
  const DType dtype = op.operand(0).dtype();
  return dtype == DType::kF32   ? PlanSearchOf<float>(op)
         : dtype == DType::kF64 ? PlanSearchOf<double>(op)
                                : PlanSearchOf<int64_t>(op);
}

Values DecomposeSearch(const Op& op) {
  const Value x = op.operand(1);
  const Size length = op.operand(0).dim(1);
  // Spare steps change nothing, and let a symbolic length grow far before it fails a guard.
  const int64_t longest = std::min(length.most(), std::max<int64_t>(length.hint(), 1 << 20));
  // The extra last element is what a finished search reads.
  const Value boundaries = Pad(op.operand(0), {0, 0}, {0, 1}, 0);
  Value start = Fill(op.module(), x.sizes(), 0, DType::kI64);
  Value end = start + length;
  for (int64_t reach = 1; reach <= longest || reach <= length; reach *= 2) {
    const Value middle = Binary(ScalarOp::kShiftRight, start + end, 1);
    const Value boundary = Picked(boundaries, middle);
    const Value stays = op["right"].boolean() ? Greater(boundary, x) : GreaterEqual(boundary, x);
    start = Select(stays, start, Min(middle + 1, end));
    end = Select(stays, middle, end);
  }
  return {start};
}

}  // namespace

std::vector<HostOp> SelectionOps() {
  return {
      {"count_true(Tensor mask)", InferCount, PlanCount, DecomposeCount},
      {"true_positions(Tensor mask, int size)", InferPositions, PlanPositions, DecomposePositions},
      {"top_positions(Tensor x, int count, bool descending=True)", InferTop, PlanTop, DecomposeTop},
      {"ranked_position(Tensor x, Tensor rank)", InferRanked, PlanRanked, DecomposeRanked},
      {"search_sorted(Tensor boundaries, Tensor x, bool right=False)", InferSearch, PlanSearch,
       DecomposeSearch}};
}

}  // namespace frit::frontend
