#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "frit/backends/cuda/codegen/routines.h"
#include "frit/backends/cuda/codegen/source.h"
#include "frit/ir/primitives/views.h"

namespace frit::cuda {

void AddConcat(const Size& rows, const Sizes& row_bytes, int result, const Ints& alignments,
               KernelPlan& plan) {
  constexpr size_t kPiecesInLaunch = 64;
  constexpr int64_t kRepeats = 4;
  int64_t unit = alignments[result];
  std::vector<int> pieces;
  for (int piece = 0; piece < std::ssize(row_bytes); ++piece) {
    if (Same(row_bytes[piece], 0)) continue;
    pieces.push_back(piece);
    unit = std::gcd(unit, KnownAlignment(row_bytes[piece], alignments[piece]));
  }
  const Size width = std::reduce(row_bytes.begin(), row_bytes.end()) / unit;
  const std::string type =
      unit == kVectorBytes ? "Pack<u64, 2>" : absl::StrCat("Pack<u", 8 * unit, ", 1>");
  Size start = 0;
  for (size_t first = 0; first < pieces.size(); first += kPiecesInLaunch) {
    Source source(Needs64Bits(rows * width));
    source.Add("typedef $0 Unit;\nconst Unit* from;\nCount first_block, length, start;", type);
    const Size first_start = start;
    Size blocks = 0;
    for (size_t next = first; next < std::min(first + kPiecesInLaunch, pieces.size()); ++next) {
      const Size length = row_bytes[pieces[next]] / unit;
      source.Reads(absl::StrCat("piece", next - first), type, {pieces[next]});
      source.Add("if (blockIdx.x >= $0) from = piece$1, first_block = $0, length = $2, start = $3;",
                 blocks, next - first, length, start - first_start);
      blocks += CeilDiv(rows * length, kRepeats * kRoutineThreads);
      start += length;
    }
    source.Writes("result", type, {result, first_start * unit});
    source.Add(R"(
        const Count first = (blockIdx.x - first_block) * $0 * $1 + threadIdx.x;
        Unit units[$0];
        #pragma unroll
        for (int k = 0; k < $0; ++k) {
          const Count item = first + k * $1;
          if (item < $2 * length) units[k] = LoadPack<Unit>(from + item);
        }
        #pragma unroll
        for (int k = 0; k < $0; ++k) {
          const Count item = first + k * $1;
          if (item < $2 * length) StorePack(result + (item / length * $3 + start + item % length), units[k]);
        })",
               kRepeats, kRoutineThreads, rows, width);
    plan.launches.push_back(source.Finish("concat", blocks, kRoutineThreads));
  }
}

Planner PlanConcat(const Op& op) {
  const Sizes& shape = op.result().sizes();
  const Size rows = NumElements(Sizes(shape.begin(), shape.begin() + AxisOf(op)));
  Sizes row_bytes;
  for (Value piece : op.operands()) {
    const Sizes row(piece.sizes().begin() + AxisOf(op), piece.sizes().end());
    row_bytes.push_back(NumElements(row) * ByteWidth(piece.dtype()));
  }
  return [=](const Ints& alignments) {
    KernelPlan plan;
    AddConcat(rows, row_bytes, static_cast<int>(row_bytes.size()), alignments, plan);
    return plan;
  };
}

}  // namespace frit::cuda
