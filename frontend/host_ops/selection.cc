// Finding the elements that a mask picks, and the largest ones.

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>
#include <utility>

#include "frit/frontend/host_ops/families.h"
#include "frit/ir/tensor/elements.h"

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

// Integers that are in the order of the numbers, with NaN last.
uint64_t SortKey(int64_t x) {
  return static_cast<uint64_t>(x) ^ uint64_t { 1 } << 63;
}
uint64_t SortKey(double x) {
  if (std::isnan(x)) return UINT64_MAX;
  const auto bits = std::bit_cast<int64_t>(x + 0.0);
  return bits < 0 ? ~static_cast<uint64_t>(bits) : SortKey(bits);
}

// It keeps a list of the best so far, and cuts that back whenever it has doubled. Most elements
// then fail one comparison with the worst that was kept.
template <typename Wide>
void SelectTop(DType dtype, const std::byte* row, int64_t length, bool descending,
               std::span<int64_t> positions, std::vector<std::pair<uint64_t, int64_t>>& best) {
  constexpr int64_t kChunk = 256;
  const int64_t count = std::ssize(positions);
  const auto cut_back = [&] {
    std::ranges::nth_element(best, best.begin() + count - 1);
    best.resize(count);
  };
  best.clear();
  uint64_t worst = UINT64_MAX;
  Wide chunk[kChunk];
  for (int64_t start = 0; start < length; start += kChunk) {
    const int64_t size = std::min(kChunk, length - start);
    LoadElements(dtype, row + start * ByteWidth(dtype), size, chunk);
    for (int64_t index = 0; index < size; ++index) {
      const uint64_t key = descending ? ~SortKey(chunk[index]) : SortKey(chunk[index]);
      if (key <= worst) best.emplace_back(key, start + index);
    }
    if (std::ssize(best) < 2 * count) continue;
    cut_back();
    worst = best.back().first;
  }
  cut_back();
  std::ranges::sort(best);
  std::ranges::transform(best, positions.begin(), &std::pair<uint64_t, int64_t>::second);
}

HostWork PlanTop(const Op& op) {
  const Value x = op.operand(0);
  const int64_t length = x.size(-1);
  return {
      NumLeading(x, 1), 8 * length,
      [length, dtype = x.dtype(), count = op.result().size(-1),
       descending = op["descending"].boolean()](HostBuffers buffers, int64_t first, int64_t end) {
        std::vector<std::pair<uint64_t, int64_t>> best;
        const auto select = IsFloat(dtype) ? SelectTop<double> : SelectTop<int64_t>;
        for (int64_t row = first; row < end; ++row) {
          select(dtype, buffers[0] + row * length * ByteWidth(dtype), length, descending,
                 std::span(As<int64_t>(buffers[1]) + row * count, count), best);
        }
      }};
}

Values DecomposeTop(const Op& op) {
  return {
      SliceAxis(Argsort(op.operand(0), -1, op["descending"].boolean()), -1, 0, op["count"].size())};
}

}  // namespace

std::vector<HostOp> SelectionOps() {
  return {
      {"count_true(Tensor mask)", InferCount, PlanCount, DecomposeCount},
      {"true_positions(Tensor mask, int size)", InferPositions, PlanPositions, DecomposePositions},
      {"top_positions(Tensor x, int count, bool descending=True)", InferTop, PlanTop,
       DecomposeTop}};
}

}  // namespace frit::frontend
