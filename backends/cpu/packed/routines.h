#pragma once

#include <cstddef>
#include <cstdint>

#include "frit/backends/gemm/activation.h"
#include "frit/ir/target.h"
#include "frit/ir/tensor/dtype.h"

// The inner loops of Frit's own library kernels, compiled once for each instruction set.
// A panel is a strip of `panel_width` columns of the right-hand factor, stored row after row.
namespace frit::cpu::packed {

// The most rows whose sums fit in registers.
inline constexpr int64_t kTileRows = 6;

template <typename T>
struct Strided {
  T* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
};

// out = activation(alpha·sums + beta·bias + residual). The addends may be null.
struct Epilogue {
  float alpha = 1;
  float beta = 1;
  Strided<const float> bias;
  Strided<const float> residual;
  gemm::Activation activation;
  Strided<float> out;
};

// Runs of bytes that are equally far apart.
struct Pieces {
  const std::byte* first = nullptr;
  int64_t count = 0;
  int64_t stride = 0;
  int64_t bytes = 0;
};

// sums = x·panel, or sums += x·panel.
struct PanelProduct {
  Strided<const float> x;
  const std::byte* panel = nullptr;
  // f32, f16 or bf16.
  DType panel_dtype = DType::kF32;
  // If not 0, the panel is read in place, with rows this far apart and whole vectors of columns.
  int64_t panel_stride = 0;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  // Laid out as a panel.
  float* sums = nullptr;
  bool accumulate = false;
  // The next product's panel, which is fetched into the cache meanwhile. May be null.
  const std::byte* next_panel = nullptr;
  // Or else what that panel will be packed from, which is fetched likewise.
  Pieces next_source;
  // If set, the sums are complete.
  const Epilogue* epilogue = nullptr;
  // Whether a row's bits must not depend on how many rows there are. A few rows are then slower.
  bool sums_in_order = false;
};

// How a convolution's window moves along one axis of the image.
struct Slide {
  int64_t image = 1;
  int64_t result = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_before = 0;
};

// A batch of NHWC images under a window. As the left factor of a convolution's product, each row
// is the patch of one result pixel: one group's channels, tap after tap.
struct Patches {
  Slide down;
  Slide across;
  int64_t channels = 0;
  int64_t group_channels = 0;
  // Of the whole batch.
  int64_t num_elements = 0;
};

// Columns `start` to `end` of some rows of one group's patches. Each row of the copy needs room for
// one more vector.
struct PatchBlock {
  int64_t group = 0;
  int64_t first_row = 0;
  int64_t rows = 0;
  int64_t start = 0;
  int64_t end = 0;
  float* to = nullptr;
  int64_t to_stride = 0;
};

// One tile of Winograd's F(size x size, 3x3), with `size` 2 or 4, and its (size + 2)² points.
struct WinogradTile {
  int size = 0;
  int64_t channels = 0;
  // Channel c of point p is at `points[p * point_stride + c]`.
  float* points = nullptr;
  int64_t point_stride = 0;
  // The tile's first pixel, which may lie outside the NHWC image, and that image's size.
  int64_t top = 0;
  int64_t left = 0;
  int64_t height = 0;
  int64_t width = 0;
};

// As in frit/frontend/attention/dropout.h. Nothing is dropped if the threshold is 0.
struct Dropout {
  int32_t threshold = 0;
  float factor = 1;
};

// One block of keys in a softmax for each column. The scores and the results are panels.
struct SoftmaxBlock {
  float* scores = nullptr;
  int64_t keys = 0;
  int64_t queries = 0;
  // As in `frontend::Attention`. The masks may be null.
  float scale = 1;
  Strided<const float> fill;
  Strided<const float> bias;
  // For each query, over the blocks so far: the largest score, and the sum of exp(score - largest).
  float* largest = nullptr;
  float* sum = nullptr;
  // What those blocks' weights have added up to.
  float* results = nullptr;
  int64_t result_rows = 0;
  Dropout dropout;
  // Each query's word, and the position of the block's first key.
  const uint32_t* dropout_words = nullptr;
  int64_t first_key = 0;
};

// One query in attention's backward pass. Both rows have room for whole vectors.
struct SoftmaxRow {
  // From query·keyᵀ, they become the weights after dropout.
  float* scores = nullptr;
  // From the gradient of those weights, they become that of query·keyᵀ.
  float* gradients = nullptr;
  int64_t first_key = 0;
  int64_t keys = 0;
  // A causal mask hides the keys after this many.
  int64_t visible_keys = 0;
  float scale = 1;
  // One row, or null.
  Strided<const float> bias;
  float least_sum = 0;
  Dropout dropout;
  uint32_t dropout_word = 0;
};

// A softmax over some of the keys, for fewer queries than a vector has lanes. Every row is dense,
// and is whole vectors.
struct FewQueries {
  Strided<const float> queries;
  Strided<const float> keys;
  Strided<const float> values;
  // Of the keys and the values, whose pointers are then only cast.
  bool are_f16 = false;
  int64_t count = 0;
  int64_t first_key = 0;
  int64_t end_key = 0;
  int64_t depth = 0;
  int64_t value_size = 0;
  // As in `SoftmaxBlock`, but the results have a row for each query.
  float scale = 1;
  Strided<const float> fill;
  Strided<const float> bias;
  float* largest = nullptr;
  float* sum = nullptr;
  float* results = nullptr;
};

struct Routines {
  int64_t lanes;
  int64_t panel_width;
  // How much of the depth to multiply at once, so that a block of a panel stays in the cache. It
  // sets the order of each sum, so it is fixed for an instruction set and not read from the
  // machine.
  int64_t depth_block;
  void (*multiply)(const PanelProduct&);
  // The same for a `panel` that is not packed: its columns are dense and `column_stride` apart, and
  // x's rows are dense. It needs an epilogue, and room for one panel of sums.
  void (*multiply_columns)(const PanelProduct&, int64_t column_stride);
  void (*copy_patches)(const Patches&, const float* images, const PatchBlock&);
  // For the result's pixels from `first` to `end`, which are the epilogue's rows. Each group has
  // as many outputs as inputs, which divides `lanes`. Each output has one column of `panels`.
  void (*convolve_depthwise)(const Patches&, const float* images, const float* panels,
                             int64_t first, int64_t end, const Epilogue&);
  void (*transpose)(const float* from, int64_t from_stride, int64_t rows, int64_t columns,
                    float* to, int64_t to_stride);
  // False for NaN.
  bool (*is_within)(Strided<const float>, int64_t rows, int64_t columns, float low, float high);
  // Turns the scores into weights, and rescales the results to the new largest score.
  void (*add_to_softmax)(const SoftmaxBlock&);
  // Divides the results by the sums, or by `least_sum` if that is more.
  void (*finish_softmax)(const SoftmaxBlock&, int64_t result_rows, float least_sum);
  // Returns the largest score, or NaN if the weights are.
  float (*differentiate_softmax)(const SoftmaxRow&);
  void (*attend_few)(const FewQueries&);
  void (*widen_f16)(Strided<const uint16_t>, int64_t rows, int64_t columns, float* to);
  // Each of `channels` groups of 9 panel rows becomes one row of each point's panel.
  void (*transform_weights)(int size, const float* taps, int64_t channels, float* panels);
  void (*transform_input)(const WinogradTile&, const float* image);
  // The epilogue's rows are the image's pixels. Returns whether every sum was finite.
  bool (*transform_output)(const WinogradTile&, const Epilogue&);
};

extern const Routines kAvx2Routines;
extern const Routines kAvx512Routines;

// Whether this machine runs any of them.
bool HasRoutines();
const Routines& RoutinesFor(const Target& target);

}  // namespace frit::cpu::packed
