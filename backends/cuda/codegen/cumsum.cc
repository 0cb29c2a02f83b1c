// A team scans one chunk of a line. It is a warp where the line is dense, and else one thread, so
// that neighbouring threads read neighbouring lines.

#include <algorithm>

#include "frit/backends/cuda/codegen/routines.h"
#include "frit/backends/cuda/codegen/scalar_ops.h"
#include "frit/backends/cuda/codegen/source.h"
#include "frit/ir/primitives/views.h"

namespace frit::cuda {
namespace {

struct Scan {
  Lines lines;
  DType dtype;
  int64_t team;
  Size chunk_length;
  // The last of a symbolic line's may be empty.
  int64_t chunks;
};

// With `writes_totals`, only sums each chunk. Otherwise starts from the totals of those before it.
KernelLaunch EmitScan(const Scan& scan, Pointer totals, bool writes_totals) {
  const auto& [lines, dtype, team, chunk_length, chunks] = scan;
  const DType wide = IsFloat(dtype) ? DType::kF64 : DType::kI64;
  // Unsigned, so that integers wrap. Adding -0.0 changes no float.
  const std::string_view sum_type = IsFloat(dtype) ? "f64" : "u64";
  const Size teams = lines.count * scan.chunks;
  const Size blocks = CeilDiv(teams * team, kRoutineThreads);
  Source source(Needs64Bits(2 * lines.num_elements()));
  source.Reads("x", StoredType(dtype), {0});
  source.Writes("result", StoredType(dtype), {1});
  source.Writes("totals", sum_type, totals);
  source.Add(R"(
      typedef $0 Sum;
      const Sum zero = Sum(-0.0);
      const auto add = [](Sum a, Sum b) { return a + b; };
      const Count member = threadIdx.x % $1;
      const Count team = (Count(blockIdx.x) * $2 + threadIdx.x) / $1;
      if (team >= $3) return;
      const Count line = team % $4;
      const Count chunk = team / $4;
      const Count start = line / $5 * $5 * $6 + line % $5;
      Sum carry = zero;)",
             sum_type, team, kRoutineThreads, teams, lines.count, lines.stride, lines.length);
  if (!writes_totals && scan.chunks > 1) {
    source.Add(R"(
        for (Count earlier = member; earlier < chunk; earlier += $0) carry += totals[earlier * $1 + line];
        carry = AllReduce<1, $0>(carry, nullptr, add);)",
               team, lines.count);
  }
  source.Add(R"(
      #pragma unroll 4
      for (Count step = 0; step < $0; step += $1) {
        const Count position = chunk * $0 + step + member;
        const Count offset = start + position * $2;
        Sum total = position < $3 ? Sum($4) : zero;)",
             chunk_length, team, lines.stride, lines.length,
             CastExpression("x[offset]", dtype, wide));
  if (writes_totals) {
    source.Add(R"(
          carry += total;
        }
        carry = AllReduce<1, $0>(carry, nullptr, add);
        if (member == 0) totals[team] = carry;)",
               team);
  } else {
    source.Add(R"(
          Sum prefix = total;
          #pragma unroll
          for (u32 distance = 1; distance < $0; distance *= 2) {
            const Sum other = __shfl_xor_sync(~0u, total, distance);
            if (member & distance) prefix += other;
            total += other;
          }
          if (position < $1) result[offset] = $2;
          carry += total;
        })",
               team, lines.length, CastExpression("(carry + prefix)", wide, dtype));
  }
  return source.Finish("cumsum", blocks, kRoutineThreads);
}

}  // namespace

Planner PlanCumsum(const Op& op, const GpuDescription& gpu) {
  // Each team reads the totals of all the chunks before its own, so there may be only so many.
  constexpr int64_t kSteps = 64;
  const Lines lines = LinesAlong(op.result(), AxisOf(op));
  const int64_t length = lines.length.estimate();
  const int64_t team = lines.stride.estimate() < 8 && length >= 32 ? 32 : 1;
  const int64_t chunks = std::clamp<int64_t>(
      std::min(gpu.enough_threads() / (lines.count.estimate() * team), length / (kSteps * team)), 1,
      4 * kSteps * team);
  const Size chunk_length = RoundUp(CeilDiv(lines.length, chunks), team);
  const Scan scan{lines, op.result().dtype(), team, chunk_length,
                  lines.length.is_static() ? CeilDiv(length, chunk_length.hint()) : chunks};
  return [scan](const Ints&) {
    KernelPlan plan;
    const Pointer totals =
        plan.AllocateScratch(scan.chunks > 1 ? 8 * scan.lines.count * scan.chunks : Size(0));
    if (scan.chunks > 1) plan.launches.push_back(EmitScan(scan, totals, /*writes_totals=*/true));
    plan.launches.push_back(EmitScan(scan, totals, /*writes_totals=*/false));
    return plan;
  };
}

}  // namespace frit::cuda
