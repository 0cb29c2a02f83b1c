#include "frit/backends/cpu/codegen/shuffles.h"

#include <algorithm>
#include <numeric>

#include "frit/backends/cpu/codegen/x86.h"

namespace frit::cpu {

Expr Reversed(Expr vector) {
  std::vector<int> picks;
  for (int lane = vector.lanes(); lane-- > 0;) picks.push_back(lane);
  return vector.Shuffle(vector, picks);
}

Expr LanesFrom(Expr vector, int first, int count) {
  if (first == 0 && count == vector.lanes()) return vector;
  std::vector<int> picks(count);
  for (int lane = 0; lane < count; ++lane) picks[lane] = std::min(first + lane, vector.lanes() - 1);
  return vector.Shuffle(vector, picks);
}

Expr Concatenated(std::vector<Expr> vectors) {
  const int total = static_cast<int>(vectors.size()) * vectors[0].lanes();
  while (vectors.size() > 1) {
    std::vector<int> both(size_t{2} * vectors[0].lanes());
    std::iota(both.begin(), both.end(), 0);
    std::vector<Expr> pairs;
    for (size_t first = 0; first < vectors.size(); first += 2)
      pairs.push_back(
          vectors[first].Shuffle(vectors[std::min(first + 1, vectors.size() - 1)], both));
    vectors = std::move(pairs);
  }
  return LanesFrom(vectors[0], 0, total);
}

Expr Interleaved(const std::vector<Expr>& vectors) {
  const int lanes = vectors[0].lanes();
  std::vector<int> picks;
  for (int lane = 0; lane < lanes; ++lane) {
    for (int vector = 0; vector < std::ssize(vectors); ++vector)
      picks.push_back(vector * lanes + lane);
  }
  const Expr all = Concatenated(vectors);
  return all.Shuffle(all, picks);
}

// Each round swaps one bit of the row with that bit of the lane.
void Transpose(std::vector<Expr>& rows) {
  const int side = static_cast<int>(rows.size());
  for (int bit = 1; bit < side; bit *= 2) {
    std::vector<int> low;
    std::vector<int> high;
    for (int lane = 0; lane < side; ++lane) {
      low.push_back(lane & bit ? side + lane - bit : lane);
      high.push_back(low.back() + bit);
    }
    for (int row = 0; row < side; ++row) {
      if (row & bit) continue;
      const Expr first = rows[row];
      rows[row] = first.Shuffle(rows[row + bit], low);
      rows[row + bit] = first.Shuffle(rows[row + bit], high);
    }
  }
}

Expr Permuted(Expr window, Expr picks) {
  FunctionBuilder& builder = window.builder();
  LLVMTypeRef element = window.element_type();
  LLVMTypeRef word = builder.Type(DType::kI32);
  if (LLVMGetIntTypeWidth(element) < 32)
    return Permuted(window.Convert(LLVMZExt, word), picks).Convert(LLVMTrunc, element);
  if (element != word) {
    const auto half = [&](int shift) {
      return Permuted((window >> shift).Convert(LLVMTrunc, word), picks).Convert(LLVMZExt, element)
             << shift;
    };
    return half(0) | half(32);
  }
  const int lanes = picks.lanes();
  const Expr low = LanesFrom(window, 0, lanes);
  const Expr high = LanesFrom(window, lanes, lanes);
  if (lanes == 16) return builder.CallIntrinsic(kPermuteTwoOf16, {}, {low, picks, high});
  return Select(picks < lanes, builder.CallIntrinsic(kPermuteOneOf8, {}, {low, picks}),
                builder.CallIntrinsic(kPermuteOneOf8, {}, {high, picks}));
}

}  // namespace frit::cpu
