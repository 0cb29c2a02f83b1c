// A stable merge sort in which each element finds its own place, and the two primitives that use
// it.

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "frit/backends/cuda/codegen/routines.h"
#include "frit/backends/cuda/codegen/scalar_ops.h"
#include "frit/backends/cuda/codegen/source.h"
#include "frit/ir/primitives/views.h"

namespace frit::cuda {
namespace {

// Runs of this length are sorted by counting, and then merged.
constexpr int64_t kFirstRun = 128;

// Both have the layout of the tensor that is sorted.
struct Sorted {
  Pointer keys;
  Pointer positions;
};

// Gives each thread one element.
Source ElementSource(const Lines& lines, std::string_view key_type) {
  Source source(Needs64Bits(lines.num_elements()));
  source.Add(R"(
      typedef $0 Key;
      const Count offset = Count(blockIdx.x) * $1 + threadIdx.x;
      if (offset >= $2) return;
      const Count length = $3, stride = $4;
      const Count position = offset / stride % length;
      const Count start = offset - position * stride;)",
             key_type, kRoutineThreads, lines.num_elements(), lines.length, lines.stride);
  return source;
}

KernelLaunch FinishPass(Source& source, std::string_view kind, const Lines& lines,
                        std::string_view key_type, const Sorted& to) {
  source.Writes("new_keys", key_type, to.keys);
  source.Writes("new_positions", "i64", to.positions);
  source.Add(
      "new_keys[start + place * stride] = key;\nnew_positions[start + place * stride] = origin;");
  return source.Finish(kind, CeilDiv(lines.num_elements(), kRoutineThreads), kRoutineThreads);
}

// `first` is an `ElementSource` that has defined `key_at(offset)`. Returns the sorted keys.
Pointer AddSort(Source first, const Lines& lines, DType key_dtype, Pointer positions,
                KernelPlan& plan) {
  const std::string key_type = absl::StrCat("u", 8 * ByteWidth(key_dtype));
  const Size key_bytes = lines.num_elements() * ByteWidth(key_dtype);
  Sorted to{plan.AllocateScratch(key_bytes), positions};
  const Pointer sorted_keys = to.keys;
  Sorted from;
  const int64_t longest = std::min(lines.length.most(), kMaxElements);
  if (longest > kFirstRun) {
    from = {plan.AllocateScratch(key_bytes), plan.AllocateScratch(8 * lines.num_elements())};
  }
  int num_merges = 0;
  while (kFirstRun << num_merges < longest) ++num_merges;
  // The passes take turns, and the last must write `positions`. So where the length is symbolic,
  // the merges that a call does not need are skipped in pairs. One too many only copies.
  const bool skips = !lines.length.is_static();
  if (skips) num_merges += num_merges % 2;
  if (num_merges % 2 != 0) std::swap(from, to);
  first.Add(R"(
      const Key key = key_at(offset);
      const i64 origin = position;
      const Count run = position / $0 * $0;
      Count place = run;
      #pragma unroll 4
      for (Count other = run; other < Min<Count>(run + $0, length); ++other) {
        const Key rival = key_at(start + other * stride);
        place += rival < key || (rival == key && other < position);
      })",
            kFirstRun);
  plan.launches.push_back(FinishPass(first, "rank", lines, key_type, to));

  for (int pass = 0; pass < num_merges; ++pass) {
    std::swap(from, to);
    Source merge = ElementSource(lines, key_type);
    merge.Reads("keys", key_type, from.keys);
    merge.Reads("positions", "i64", from.positions);
    merge.Add(R"(
        const Key key = keys[offset];
        const i64 origin = positions[offset];
        const Count run = number;
        const Count sibling = Min<Count>((position ^ run) & (0 - run), length);
        const bool is_later = position & run;
        Count low = sibling, high = Min<Count>(sibling + run, length);
        while (low < high) {
          const Count middle = low + (high - low) / 2;
          const Key rival = keys[start + middle * stride];
          if (rival < key || (rival == key && is_later)) low = middle + 1; else high = middle;
        }
        const Count place = (position & ~run) + (low - sibling);)");
    plan.launches.push_back(FinishPass(merge, "merge", lines, key_type, to));
    plan.launches.back().number = kFirstRun << pass;
    if (skips)
      plan.launches.back().blocks *=
          Min(Max(lines.length - (kFirstRun << (pass - pass % 2)), 0), 1);
  }
  return sorted_keys;
}

struct Scatter {
  SymbolicType type;
  Ints axes;
  Size picks;
  ScalarOp combine;
  bool updates_state;

  int updates_buffer() const { return static_cast<int>(axes.size()) + 1; }
  // The elements of the axes from `first` on that no index picks along.
  Size row_size(int64_t first = 0) const {
    Size size = 1;
    for (int64_t axis = first; axis < type.rank(); ++axis)
      size *= Contains(axes, axis) ? 1 : type.shape[axis];
    return size;
  }
};

// A pick's key is the offset of the row that it updates.
Source PickKeys(const Scatter& scatter) {
  Source source = ElementSource({1, scatter.picks, 1}, "u64");
  source.Add("const auto key_at = [=](Count pick) {\nKey row = 0;");
  for (int k = 0; k < std::ssize(scatter.axes); ++k) {
    source.Reads(absl::StrCat("indices", k), "u64", {1 + k});
    source.Add(
        "if (indices$0[pick] < $1) row += indices$0[pick] * $2; else Fail(state, first_error);", k,
        scatter.type.shape[scatter.axes[k]], RowMajorStrides(scatter.type.shape)[scatter.axes[k]]);
  }
  source.Add("return row;\n};");
  return source;
}

// For each element of a row, the thread of its last pick applies all of them, in their order.
KernelLaunch ApplyUpdates(const Scatter& scatter, const Sorted& sorted) {
  const auto& [type, axes, picks, combine, updates_state] = scatter;
  const Size count = picks * scatter.row_size();
  Source source(Needs64Bits(count) || Needs64Bits(type.num_elements()));
  source.Reads("rows", "u64", sorted.keys);
  source.Reads("picks", "i64", sorted.positions);
  source.Reads("updates", StoredType(type.dtype), {scatter.updates_buffer()});
  source.Writes("result", StoredType(type.dtype), {scatter.updates_buffer() + 1});
  // The sort has checked every index by now.
  if (updates_state) source.ReturnIfRunHasFailed();
  source.Add(R"(
      const Count item = Count(blockIdx.x) * $0 + threadIdx.x;
      if (item >= $1) return;
      const Count row_size = $2, last = item / row_size, column = item % row_size;
      const u64 row = rows[last];
      if (last + 1 < $3 && rows[last + 1] == row) return;
      Count target = row;)",
             kRoutineThreads, count, scatter.row_size(), picks);

  for (int64_t axis = 0; axis < type.rank(); ++axis) {
    if (Contains(axes, axis)) continue;

    source.Add("target += column / $0 % $1 * $2;", scatter.row_size(axis + 1), type.shape[axis],
               RowMajorStrides(type.shape)[axis]);
  }
  if (combine == ScalarOp::kNone) {
    source.Add("result[target] = updates[picks[last] * row_size + column];");
  } else {
    const DType wide = IsFloat(type.dtype) ? DType::kF64 : DType::kI64;
    const auto widened = [&](std::string_view element) {
      return CastExpression(absl::StrCat(type.dtype, "(", element, ")"), type.dtype, wide);
    };
    source.Add(R"(
        Count first = last > 0 && rows[last - 1] == row ? 0 : last;
        for (Count high = last; first < high;) {
          const Count middle = first + (high - first) / 2;
          if (rows[middle] < row) first = middle + 1; else high = middle;
        }
        auto total = $0;
        #pragma unroll 4
        for (Count next = first; next <= last; ++next) {
          const auto update = $1;
          total = $2;
        }
        result[target] = $3;)",
               widened("result[target]"), widened("updates[picks[next] * row_size + column]"),
               ScalarExpression(combine, wide, {"total", "update"}),
               CastExpression("total", wide, type.dtype));
  }
  return source.Finish("scatter", CeilDiv(count, kRoutineThreads), kRoutineThreads);
}

}  // namespace

Planner PlanArgsort(const Op& op) {
  const Lines lines = LinesAlong(op.result(), AxisOf(op));
  const DType dtype = op.operand(0).dtype();
  const bool descending = IsDescending(op);
  return [=](const Ints&) {
    const bool is_wide = ByteWidth(dtype) == 8;
    const DType key_dtype = is_wide ? DType::kI64 : DType::kI32;
    Source source = ElementSource(lines, is_wide ? "u64" : "u32");
    source.Reads("x", StoredType(dtype), {0});
    // Keys compare as unsigned integers. Both zeros have one key, and every NaN the largest.
    source.Add(R"(
        const auto key_at = [=](Count at) {
          const Key sign = Key(1) << (8 * sizeof(Key) - 1);
          const auto value = $0;)",
               CastExpression(absl::StrCat(dtype, "(x[at])"), dtype,
                              IsFloat(dtype) ? std::max(dtype, DType::kF32) : key_dtype));
    if (IsFloat(dtype)) {
      source.Add(R"(const Key bits = $0(value);
                    const Key key = value != value ? ~Key(0) : value < 0 ? ~bits : bits | sign;)",
                 is_wide ? "__double_as_longlong" : "__float_as_uint");
    } else {
      source.Add("const Key key = Key(value) ^ sign;");
    }
    source.Add("return $0key;\n};", descending ? "~" : "");
    KernelPlan plan;
    AddSort(std::move(source), lines, key_dtype, {1}, plan);
    return plan;
  };
}

Planner PlanScatter(const Op& op, bool updates_state) {
  const Scatter scatter{op.result().symbolic_type(), AxesOf(op), op.operand(1).numel(),
                        CombinerOf(op), updates_state};
  return [scatter](const Ints& alignments) {
    KernelPlan plan;
    AddConcat(1, {scatter.type.num_bytes()}, scatter.updates_buffer() + 1, alignments, plan);
    for (KernelLaunch& copy : plan.launches) copy.is_plain_copy = true;
    if (Same(scatter.picks, 0)) return plan;
    const Pointer picks = plan.AllocateScratch(8 * scatter.picks);
    const Pointer rows =
        AddSort(PickKeys(scatter), {1, scatter.picks, 1}, DType::kI64, picks, plan);
    plan.launches.push_back(ApplyUpdates(scatter, {rows, picks}));
    return plan;
  };
}

}  // namespace frit::cuda
