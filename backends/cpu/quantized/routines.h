#pragma once

#include <cstddef>
#include <cstdint>

#include "frit/backends/cpu/packed/routines.h"
#include "frit/ir/tensor/dtype.h"

// The inner loops of the kernels for quantised weights, compiled once for each instruction set. All
// of them read one layout, and their products of bytes give the same bits.
//
// A strip is the weights of 16 outputs. Each line of it holds four bytes of each, and so fills a
// cache line. A panel is as many strips as `packed::Routines::panel_width` outputs take.
namespace frit::cpu::quantized {

inline constexpr int64_t kStripColumns = 16;
inline constexpr int64_t kLineBytes = 4 * kStripColumns;
// Room for a part of a panel in the form that the multiplying instructions take.
inline constexpr int64_t kPanelScratchBytes = 24 << 10;

// A number for each group of each output, as [strips, groups, 16].
struct Coefficients {
  const std::byte* data = nullptr;
  DType dtype = DType::kF32;
};

// A `dequantize_groups` in strips.
struct GroupedWeight {
  const std::byte* codes = nullptr;
  Coefficients scales;
  // Null for the middle code.
  Coefficients zeros;
  int64_t columns = 0;
  int64_t depth = 0;
  int64_t strip_bytes = 0;
  int64_t groups = 0;
  int64_t group_size = 0;
  int bits = 8;
};

// Rows of x, to be put through `round_blocks` into records that only the routines read.
struct RowsToRound {
  const float* x = nullptr;
  // May be null.
  const float* factors = nullptr;
  int64_t rows = 0;
  int64_t depth = 0;
  // Of the weights that they will meet.
  int bits = 8;
  bool is_rotated = false;
  // Tiles of `packed::kTileRows` rows follow one another.
  std::byte* records = nullptr;
};

// Some rows, times the panels from `first_panel` to `end_panel`.
struct GroupedProduct {
  GroupedWeight weight;
  // One of the two is null.
  const std::byte* records = nullptr;
  const float* x = nullptr;
  int64_t rows = 0;
  int64_t first_panel = 0;
  int64_t end_panel = 0;
  // At those rows' first column.
  packed::Epilogue epilogue;
  // `kPanelScratchBytes`, and then a panel of sums for the rows.
  std::byte* scratch = nullptr;
};

// As in `IntegerLayer`, for an x that is unsigned. The pointers are at the first row and column.
struct IntegerEpilogue {
  struct Steps {
    float scale = 1;
    float inverse = 1;
    float zero = 0;
    float lowest = 0;
    float highest = 0;
  };

  int32_t x_zero = 0;
  // Each column's sum of weights, which takes the zero point out. Null if that has been done.
  const int32_t* column_sums = nullptr;
  // Both null, or the second has each row's sum of x - x_zero.
  const int8_t* weight_zero = nullptr;
  const int32_t* row_sums = nullptr;
  const int32_t* offsets = nullptr;
  const float* scale = nullptr;
  float x_scale = 1;
  const float* bias = nullptr;
  bool rounds = false;
  Steps rounding;
  const std::byte* residual = nullptr;
  DType residual_dtype = DType::kF32;
  Steps residual_steps;
  gemm::Activation activation;
  bool gives_bytes = false;
  Steps result_steps;
  // It gives bytes, and has no `x_scale`, no residual in f32, and no rounding without a residual.
  bool only_rescales = false;
  std::byte* out = nullptr;
  // In elements, of the residual and the result.
  int64_t row_stride = 0;
};

// The images of an `IntegerLayer`. A matrix is one row of pixels.
struct ByteImages {
  packed::Patches patches;
  const uint8_t* data = nullptr;
  // 128 makes an i8 unsigned, and `zero` is after that.
  uint8_t flip = 0;
  uint8_t zero = 0;
};

// The depths from `start` to `end` of some rows of one group's patches.
struct BytePatchBlock {
  int64_t group = 0;
  int64_t first_row = 0;
  int64_t rows = 0;
  int64_t start = 0;
  int64_t end = 0;
  // Its rows are `Routines::block_stride` apart.
  std::byte* to = nullptr;
  // If not null, each row's sum of x - zero is added.
  int32_t* row_sums = nullptr;
  // How many it will be multiplied by.
  int64_t panels = 1;
};

// Where a block's bytes are, and what has been done to them for a processor without dots.
struct BlockForm {
  // In the block, or still in the images if they needed no change.
  const std::byte* rows = nullptr;
  int64_t row_stride = 0;
  // See simd/small_product.h. With 0 the bytes are widened.
  int chain = 0;
  uint8_t subtracted = 0;
};

// sums = block·panel, or sums += block·panel.
struct IntegerProduct {
  BlockForm form;
  int64_t rows = 0;
  int64_t depth = 0;
  // The first strip's line at the block's start.
  const std::byte* lines = nullptr;
  int64_t strip_bytes = 0;
  int64_t columns = 0;
  // The next product's `lines`, which are fetched meanwhile.
  const std::byte* next_lines = nullptr;
  int32_t* sums = nullptr;
  bool accumulate = false;
  // If set, the sums are complete.
  const IntegerEpilogue* epilogue = nullptr;
  std::byte* scratch = nullptr;
};

// A depthwise convolution of one panel of channels, for some rows of one image's result.
struct DepthwiseBand {
  int64_t image = 0;
  int64_t first_row = 0;
  int64_t rows = 0;
  int64_t first_channel = 0;
  // As [taps, channels].
  const int8_t* weights = nullptr;
  // Room for a strip of the band's padded input and of the taps, and for a panel of its sums.
  float* scratch = nullptr;
};

struct Routines {
  // Those whose panels are as wide.
  const packed::Routines* floats;
  // The bytes of one block of one row, by whether the weights have 8 bits.
  int64_t record_bytes[2];
  // The most depth of an `IntegerProduct`, and how far apart its block's rows are.
  int64_t block_depth;
  int64_t block_stride;

  void (*round_rows)(const RowsToRound&);
  void (*multiply_groups)(const GroupedProduct&);
  BlockForm (*fill_block)(const ByteImages&, const BytePatchBlock&);
  void (*multiply_integers)(const IntegerProduct&);
  void (*convolve_depthwise)(const ByteImages&, const DepthwiseBand&, IntegerEpilogue);
};

extern const Routines kAvx2Routines;
extern const Routines kAvxVnniRoutines;
extern const Routines kAvx512VnniRoutines;

const Routines& RoutinesFor(const Target& target);

}  // namespace frit::cpu::quantized
