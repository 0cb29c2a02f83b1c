// Embeddings that are reduced over bags of indices.

#include "frit/frontend/ops/support.h"

namespace frit::aten {
namespace {

enum Mode : uint8_t { kSum, kMean, kMaximum };

// The row that is left out, or -1. Only the public op counts a negative one from the end.
int64_t PaddingRow(const Op& op) {
  if (Optional(op, "padding_idx").is_none()) return -1;
  const int64_t row = op["padding_idx"].integer();
  if (!op.Is("aten.embedding_bag.padding_idx")) return row;
  const int64_t rows = op["weight"].value().size(0);
  Require(row >= -rows && row < rows, "'padding_idx' is ", row, ", but there are ", rows, " rows");
  return row < 0 ? row + rows : row;
}

// ATen has three more results, which serve only its own backward op.
Values EmbeddingBag(const Op& op) {
  const Value weight = RequireFloat(op["weight"].value());
  const Value indices = Cast(op["indices"].value(), DType::kI64);
  const Value offsets = Cast(op["offsets"].value(), DType::kI64);
  const int64_t mode = op["mode"].integer();
  Require(weight.rank() == 2 && indices.rank() == 1 && offsets.rank() == 1 && mode >= kSum &&
              mode <= kMaximum,
          "needs a matrix, two vectors and a mode of 0, 1 or 2");
  if (Flag(op, "scale_grad_by_freq")) Unsupported("'scale_grad_by_freq' is not supported");
  Module& module = op.module();
  const Size count = indices.dim(0);
  const Size bags = offsets.dim(0) - (Flag(op, "include_last_offset") ? 1 : 0);
  if (offsets.dim(0) > 0) {
    Assert(Equal(Narrow(offsets, 0, 0, 1), 0), "embedding_bag: the first offset must be 0");
  }
  if (!KnownAtMost(offsets.dim(0), 1)) {
    Assert(LessEqual(Narrow(PadOrCrop(offsets, {1}, {0}), 0, 0, offsets.dim(0)), offsets),
           "embedding_bag: the offsets must not decrease");
  }
  // An index is in the last bag that starts at or before it. One extra bag collects the indices
  // that belong to no bag.
  const Value starts = Scatter(Fill(module, {count + 1}, 0, DType::kI64), {offsets}, {0},
                               Fill(module, offsets.sizes(), 1, DType::kI64), "add");
  Value bag = Narrow(Cumsum(starts, 0), 0, 0, count) - 1;
  if (const int64_t padding = PaddingRow(op); padding >= 0) {
    bag = Select(Equal(indices, padding), bags, bag);
  }
  Value rows = Widen(IndexSelect(weight, 0, indices));
  if (const Value scales = op["per_sample_weights"].value()) {
    Require(scales.sizes() == indices.sizes(), "'per_sample_weights' needs the indices' shape");
    Require(mode == kSum, "'per_sample_weights' goes only with the mode sum");
    // A row that is in no bag must not reach its weight's gradient, as it may be infinite.
    rows = Select(Unsqueeze(Less(bag, bags), 1), rows, 0) * Unsqueeze(Widen(scales), 1);
  }
  const auto by_bag = [&](Value x, Scalar empty, std::string_view combine) {
    const Value start = Fill(module, Spliced(x.sizes(), 0, 1, {bags + 1}), empty, x.dtype());
    return Scatter(start, {bag}, {0}, x, combine);
  };
  if (mode == kMaximum) {
    // Taken by position, so that the first of several equal rows alone gets the gradient. An empty
    // bag takes a row of zeros after the last.
    const Value largest = IndexSelect(by_bag(rows, -kInfinity, "max"), 0, bag);
    const Value hits = Select(Equal(rows, largest) | IsNan(rows), Positions(rows, 0), count);
    const Value firsts = Min(Narrow(by_bag(hits, kMaxElements, "min"), 0, 0, bags), count);
    return {Cast(TakeAlong(PadOrCrop(rows, {0, 0}, {1, 0}), 0, firsts), weight.dtype())};
  }
  Value result = by_bag(rows, 0, "add");
  if (mode == kMean) {
    const Value sizes = by_bag(Fill(module, {count}, 1, DType::kI64), 0, "add");
    result = result / Unsqueeze(Cast(Max(sizes, 1), result.dtype()), 1);
  }
  return {Cast(Narrow(result, 0, 0, bags), weight.dtype())};
}

const bool kRegistered = [] {
  constexpr std::string_view kParameters =
      "(Tensor weight, Tensor indices, Tensor offsets, bool scale_grad_by_freq";
  Define(absl::StrCat("_embedding_bag.default|_embedding_bag_forward_only.default", kParameters,
                      "=False, int mode=0, bool sparse=False, Tensor? per_sample_weights=None, "
                      "bool include_last_offset=False, int padding_idx=-1)"),
         EmbeddingBag);
  Define(absl::StrCat("embedding_bag.default", kParameters,
                      "=False, int mode=0, bool sparse=False, Tensor? per_sample_weights=None, "
                      "bool include_last_offset=False)"),
         EmbeddingBag);
  Define(
      absl::StrCat("embedding_bag.padding_idx", kParameters,
                   ", int mode, bool sparse, Tensor? per_sample_weights, bool include_last_offset, "
                   "int? padding_idx)"),
      EmbeddingBag);
  return true;
}();

}  // namespace
}  // namespace frit::aten
