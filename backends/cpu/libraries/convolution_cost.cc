// Costs are in vector multiply-adds. The factors are rounded from a least-squares fit to the times
// of both kernels on random layers, which docs/cpu-libraries.md describes.

#include "frit/backends/cpu/libraries/convolution_cost.h"

#include <algorithm>
#include <cstdint>

namespace frit::cpu {
namespace {

using packed::kTileRows;

double Real(int64_t count) { return static_cast<double>(count); }

// How much of a convolution's window meets the image, and does not fall on padding.
struct Coverage {
  // The pairs of a tap and a result pixel for which it does, in one image.
  double pairs = 1;
  // The taps that are in any such pair.
  double taps = 1;
};

Coverage CoverageOf(const Conv2dView& layer) {
  const Window& window = layer.window;
  Coverage coverage;
  for (int axis : {0, 1}) {
    int64_t pairs = 0;
    int64_t taps = 0;
    for (int64_t tap = 0; tap < layer.weight.size(2 + axis); ++tap) {
      // The result's positions before this one read the image before `edge`.
      const auto first_to_reach = [&](int64_t edge) {
        const int64_t distance = edge + window.pad_before[axis] - tap * window.dilation[axis];
        return std::clamp<int64_t>(CeilDiv(distance, window.stride[axis]), 0,
                                   layer.y.size(1 + axis));
      };
      const int64_t positions = first_to_reach(layer.x.size(1 + axis)) - first_to_reach(0);
      pairs += positions;
      taps += positions > 0 ? 1 : 0;
    }
    coverage.pairs *= Real(pairs);
    coverage.taps *= Real(taps);
  }
  return coverage;
}

// The matrix product that one pair of a tap and a pixel stands for.
struct Product {
  int64_t rows;
  int64_t depth;
  int64_t columns;
  // The images that its rows are read from, and those that its columns run along.
  Value source;
  Value along_columns;
};

Product ProductOf(const Conv2dView& layer) {
  const int64_t batch = layer.x.dim(0).hint();
  const int64_t inputs = layer.x.size(3);
  const int64_t outputs = layer.y.size(3);
  if (layer.direction == Conv2dView::kForward) return {batch, inputs, outputs, layer.x, layer.y};
  if (layer.direction == Conv2dView::kBackwardData) {
    return {batch, outputs, inputs, layer.y, layer.x};
  }
  return {outputs, batch, inputs, layer.y, layer.x};
}

double UsedWeights(const Conv2dView& layer, const Coverage& coverage) {
  return coverage.taps * Real(layer.x.size(3)) * Real(layer.y.size(3));
}

double TapwiseCost(const Conv2dView& layer, const Coverage& coverage,
                   const packed::Routines& routines, const runtime::Machine::Caches& caches) {
  // A tile with fewer sums than this waits for each one's last addition, and is no faster.
  constexpr double kSumsThatFillATile = 8;
  constexpr double kStartingATile = 60;
  constexpr double kMovingAWeight = 4.5;
  constexpr double kCopyingAnElement = 3;
  constexpr double kMissingALine = 11;
  constexpr double kMissingAVectorOfSums = 3;
  constexpr double kMissingAResult = 6;
  constexpr double kFloatsInALine = 16;

  const auto [rows, depth, columns, source, along_columns] = ProductOf(layer);
  const double panels = Real(CeilDiv(columns, routines.panel_width));
  const double tiles = panels * Real(CeilDiv(rows, kTileRows));
  const double sums = Real(rows) * Real(CeilDiv(columns, routines.lanes));
  double each_pair =
      Real(depth) * std::max(sums, kSumsThatFillATile * tiles) + kStartingATile * tiles;
  // Every panel reads the whole source again.
  if (source.symbolic_type().num_bytes().hint() > caches.l2) {
    each_pair += kMissingALine * panels * Real(rows) * Real(depth) / kFloatsInALine;
  }

  double once = kMovingAWeight * UsedWeights(layer, coverage) +
                kCopyingAnElement * Real(along_columns.numel().hint());
  if (layer.direction == Conv2dView::kBackwardFilter) {
    // The unused taps are written as zeros, and cheaply only when there is nothing to transpose.
    const double unused = Real(layer.weight.num_elements()) - UsedWeights(layer, coverage);
    once += (coverage.taps > 1 ? kMovingAWeight : 1) * unused +
            kCopyingAnElement * Real(source.numel().hint());
  } else {
    // Every tap adds to a panel's sums for the whole batch.
    const int64_t sums_bytes =
        along_columns.symbolic_type().num_bytes().hint() / columns * routines.panel_width;
    if (sums_bytes > caches.l2 / 2) each_pair += kMissingAVectorOfSums * sums;
    if (sums_bytes > caches.l2) once += kMissingAResult * Real(along_columns.numel().hint());
  }
  return coverage.pairs * each_pair + once;
}

double OnednnCost(const Conv2dView& layer, const Coverage& coverage, int64_t lanes) {
  constexpr double kAMultiplyAdd = 1.1;
  // oneDNN skips only some of the taps that fall on padding.
  constexpr double kAMultiplyAddOnPadding = 0.75;
  constexpr double kAnEmptyRowOfATile = 0.4;
  constexpr double kReorderingAWeight = 3.5;
  constexpr double kReorderingAWeightGradient = 7;
  constexpr double kPassingAnElement = 2;
  // For each row and channel of the gradient of an image that was read with a stride.
  constexpr double kStartingAStridedRow = 100;

  const Product product = ProductOf(layer);
  const double each_pair =
      Real(product.rows) * Real(product.depth) * Real(CeilDiv(product.columns, lanes));
  const double on_padding =
      coverage.taps * Real(layer.y.size(1) * layer.y.size(2)) - coverage.pairs;
  // Its register tiles run along a row of one image, so a narrow image leaves them partly empty.
  const double empty_rows = std::max(0.0, Real(kTileRows) / Real(layer.y.size(2)) - 1);
  double cost = each_pair * (coverage.pairs * (kAMultiplyAdd + kAnEmptyRowOfATile * empty_rows) +
                             kAMultiplyAddOnPadding * on_padding) +
                kPassingAnElement * Real(layer.x.numel().hint() + layer.y.numel().hint());
  if (layer.direction == Conv2dView::kBackwardFilter) {
    return cost + kReorderingAWeightGradient * UsedWeights(layer, coverage) +
           Real(layer.weight.num_elements());
  }
  if (layer.direction == Conv2dView::kBackwardData && layer.window.stride != Ints{1, 1}) {
    cost += kStartingAStridedRow * Real(layer.x.numel().hint()) / Real(layer.x.size(2));
  }
  return cost + kReorderingAWeight * UsedWeights(layer, coverage);
}

}  // namespace

bool TapwiseIsFaster(const Conv2dView& layer, const packed::Routines& routines,
                     const runtime::Machine& machine) {
  // About the model's typical error, so that a doubtful layer stays with oneDNN.
  constexpr double kRequiredGain = 1.2;
  const Coverage coverage = CoverageOf(layer);
  return kRequiredGain * TapwiseCost(layer, coverage, routines, machine.caches) <
         OnednnCost(layer, coverage, routines.lanes);
}

bool Bf16IsFaster(const Conv2dView& given, const runtime::Machine& machine) {
  // Every processor with bf16 instructions has AVX-512, and they take two numbers in each lane.
  const packed::Routines& routines = packed::kAvx512Routines;
  constexpr double kRoundingAWeight = 2;
  Module scratch;
  const auto at_hints = [&](Value value, const Ints& order) {
    return scratch.body().AddInput({DType::kF32, Permute(value.sizes(), order).hints()});
  };
  const Ints to_channels_last = given.window.channels_last ? Iota(4) : Ints{0, 2, 3, 1};
  Conv2dView layer = given;
  layer.x = at_hints(given.x, to_channels_last);
  layer.y = at_hints(given.y, to_channels_last);
  layer.weight = at_hints(given.weight, Iota(4));
  const Coverage coverage = CoverageOf(layer);
  double saving = 0;
  for (const auto direction :
       {Conv2dView::kForward, Conv2dView::kBackwardData, Conv2dView::kBackwardFilter}) {
    layer.direction = direction;
    saving += std::min(TapwiseCost(layer, coverage, routines, machine.caches),
                       OnednnCost(layer, coverage, routines.lanes)) -
              OnednnCost(layer, coverage, 2 * routines.lanes) -
              kRoundingAWeight * Real(layer.weight.num_elements());
  }
  return saving > 0;
}

}  // namespace frit::cpu
