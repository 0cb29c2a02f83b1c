// Compiled once for each instruction set. FRIT_LANES is the floats in a vector, and FRIT_ROUTINES
// is the name to define.

#include "frit/backends/cpu/packed/vector.h"

namespace frit::cpu::packed {
namespace {

using gemm::Activation;

// With `kTileRows` rows, the sums take three quarters of the registers.
constexpr int kPanelVectors = kLanes / 4;
constexpr int64_t kPanelWidth = kPanelVectors * kLanes;
constexpr int64_t kCacheLine = 64;
// Enough to repay starting an epilogue, and few enough that their sums stay in the L1 cache.
constexpr int64_t kTilesPerFinish = 4;
// How far ahead in its own panel a tile that is bound by memory fetches.
constexpr int64_t kStreamingDistance = 2048;

// ---- Epilogues ----

template <typename T>
FRIT_INLINE T* At(const Strided<T>& matrix, int64_t row, int64_t column) {
  return matrix.data + row * matrix.row_stride + column * matrix.column_stride;
}

// Rows of `sums`, a panel, become the epilogue's rows from `first_row` on.
template <typename Activate>
FRIT_INLINE void FinishWith(const Epilogue epilogue, const float* sums, int64_t first_row,
                            int64_t rows, int64_t columns, Activate activate) {
  const auto& [alpha, beta, bias, residual, activation, out] = epilogue;
  const auto each = [&](int64_t count, int64_t bias_step, int64_t residual_step,
                        int64_t out_step) __attribute__((always_inline)) {
    for (int64_t row = first_row; row < first_row + rows; ++row, sums += kPanelWidth) {
      FRIT_UNROLL for (int64_t column = 0; column < kPanelWidth; column += kLanes) {
        if (column >= count) break;
        const auto at = [&](const auto& matrix, int64_t step) {
          return matrix.data + row * matrix.row_stride + column * step;
        };
        Vector x = Load(sums + column) * alpha;
        if (bias.data) x += Load(at(bias, bias_step), bias_step, count - column) * beta;
        if (residual.data) x += Load(at(residual, residual_step), residual_step, count - column);
        Store(activate(x), at(out, out_step), out_step, count - column);
      }
    }
  };
  if (columns == kPanelWidth && out.column_stride == 1 && (!bias.data || bias.column_stride == 1) &&
      (!residual.data || residual.column_stride == 1)) {
    each(kPanelWidth, 1, 1, 1);
  } else {
    each(columns, bias.column_stride, residual.column_stride, out.column_stride);
  }
}

// A panel's rows lie far apart, where the processor would not look for them.
template <typename T>
FRIT_INLINE void PrefetchRows(const Strided<T>& matrix, int64_t first_row, int64_t rows) {
  if (matrix.data == nullptr || matrix.row_stride == 0) return;
  for (int64_t row = first_row; row < first_row + rows; ++row) {
    FRIT_UNROLL for (int64_t column = 15; column < kPanelWidth; column += 16) {
      __builtin_prefetch(At(matrix, row, 0) + column);
    }
  }
}

[[gnu::noinline]] void Finish(const Epilogue& epilogue, const float* sums, int64_t first_row,
                              int64_t rows, int64_t columns) {
  const auto with = [&](auto activate) {
    FinishWith(epilogue, sums, first_row, rows, columns, activate);
  };
  switch (epilogue.activation.kind) {
    case Activation::kNone:
      return with([](Vector x) { return x; });
    case Activation::kRelu:
    case Activation::kClamp:
      return with([low = Splat(epilogue.activation.low), high = Splat(epilogue.activation.high)](
                      Vector x) { return Clamp(x, low, high); });
    case Activation::kGelu:
      return with([](Vector x) { return x * NormalCdf(x); });
    case Activation::kGeluTanh:
      // (1 + tanh(u)) / 2 is sigmoid(2u).
      return with([](Vector x) { return x * Sigmoid(x * (1.59576912f + 0.0713548163f * x * x)); });
    case Activation::kSilu:
      return with([](Vector x) { return x * Sigmoid(x); });
    case Activation::kHardSwish:
      return with([](Vector x) { return x * Clamp(x + 3.f, Splat(0), Splat(6)) / 6.f; });
  }
}

// ---- Products ----

// Sums for `kRows` rows of x, in registers. Prefetches every `ahead_step` bytes from `ahead` on.
template <typename Element, int kRows, int kVectors>
[[gnu::noinline]] void MultiplyTile(const PanelProduct& product, const float* x, float* out,
                                    const std::byte* ahead, int64_t ahead_step) {
  // A few sums would each wait for their own last addition, so they are split along the depth.
  constexpr int kChains = kRows * kVectors <= 2 ? 4 : kRows * kVectors <= 4 ? 2 : 1;
  // With f32 weights the processor's own prefetching does better.
  constexpr bool kStreams = kRows <= 3 && sizeof(Element) == 2;
  Vector sums[kChains][kRows][kVectors] = {};
  const int64_t row_stride = product.x.row_stride;
  const int64_t depth_stride = product.x.column_stride;
  const auto* panel = reinterpret_cast<const Element*>(product.panel);
  const auto step = [&](int chain) __attribute__((always_inline)) {
    Vector weights[kVectors];
    FRIT_UNROLL for (int i = 0; i < kVectors; ++i) weights[i] = Load(panel + i * kLanes);
    FRIT_UNROLL for (int row = 0; row < kRows; ++row) {
      const Vector factor = Splat(x[row * row_stride]);
      FRIT_UNROLL for (int i = 0; i < kVectors; ++i) sums[chain][row][i] += factor * weights[i];
    }
    x += depth_stride;
    panel += kPanelWidth;
  };
  for (int64_t left = product.depth / 4; left > 0; --left) {
    FRIT_UNROLL for (int turn = 0; turn < 4; ++turn) {
      if constexpr (kStreams) {
        constexpr int64_t kRowBytes = kPanelWidth * sizeof(Element);
        FRIT_UNROLL for (int64_t byte = turn * kRowBytes % kCacheLine; byte < kRowBytes;
                         byte += kCacheLine) {
          __builtin_prefetch(reinterpret_cast<const char*>(panel) + kStreamingDistance + byte);
        }
      }
      step(turn % kChains);
      if (kStreams || turn >= kPanelVectors) continue;
      __builtin_prefetch(ahead, 0, 2);
      ahead += ahead_step;
    }
  }
  for (int64_t left = product.depth % 4; left > 0; --left) step(0);

  const bool accumulate = product.accumulate;
  FRIT_UNROLL for (int row = 0; row < kRows; ++row) {
    FRIT_UNROLL for (int i = 0; i < kVectors; ++i) {
      Vector sum = sums[0][row][i];
      FRIT_UNROLL for (int chain = 1; chain < kChains; ++chain) sum += sums[chain][row][i];
      float* to = out + row * kPanelWidth + i * kLanes;
      Store(accumulate ? sum + Load(to) : sum, to);
    }
  }
}

using TileFunction = decltype(&MultiplyTile<float, 1, 1>);

template <typename Element, int kRows = kTileRows, int kVectors = kPanelVectors>
TileFunction TileFor(int64_t rows, int64_t columns) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return TileFor<Element, kRows - 1, kVectors>(rows, columns);
  }
  if constexpr (kVectors > 1) {
    if (columns <= (kVectors - 1) * kLanes)
      return TileFor<Element, kRows, kVectors - 1>(rows, columns);
  }
  return MultiplyTile<Element, kRows, kVectors>;
}

template <typename Element>
void MultiplyPanel(const PanelProduct& product) {
  // The tiles are nearly equal, because a short last one would run far below the peak.
  const int64_t tiles = (product.rows + kTileRows - 1) / kTileRows;
  const int64_t short_rows = product.rows / tiles;
  const int64_t long_tiles = product.rows % tiles;
  // Each tile fetches its share of the next panel.
  const int64_t share = 4 * kLanes * static_cast<int64_t>(sizeof(Element));
  const bool prefetches = product.next_panel != nullptr && tiles > 1;
  const int64_t ahead_step = prefetches ? Least(kCacheLine, (share + tiles - 1) / tiles) : 0;
  const std::byte* ahead = prefetches ? product.next_panel : product.panel;
  const TileFunction short_tile = TileFor<Element>(short_rows, product.columns);
  const TileFunction long_tile = TileFor<Element>(short_rows + 1, product.columns);
  const Epilogue* epilogue = product.epilogue;
  const bool keeps_sums = product.accumulate || epilogue == nullptr;
  for (int64_t tile = 0, row = 0; tile < tiles;) {
    const int64_t first_row = row;
    float* const sums = product.sums + (keeps_sums ? row * kPanelWidth : 0);
    for (const int64_t end = Least(tile + kTilesPerFinish, tiles); tile < end; ++tile) {
      const int64_t rows = short_rows + (tile < long_tiles ? 1 : 0);
      if (epilogue) {
        PrefetchRows(epilogue->out, row, rows);
        PrefetchRows(epilogue->residual, row, rows);
      }
      (tile < long_tiles ? long_tile : short_tile)(product, At(product.x, row, 0),
                                                   sums + (row - first_row) * kPanelWidth, ahead,
                                                   ahead_step);
      ahead += product.depth / 4 * kPanelVectors * ahead_step;
      row += rows;
    }
    if (epilogue) Finish(*epilogue, sums, first_row, row - first_row, product.columns);
  }
}

void Multiply(const PanelProduct& product) {
  product.panel_is_f16 ? MultiplyPanel<uint16_t>(product) : MultiplyPanel<float>(product);
}

// ---- Copies and scans ----

void Transpose(const float* from, int64_t from_stride, int64_t rows, int64_t columns, float* to,
               int64_t to_stride) {
  const auto square = [&](int64_t top, int64_t left, int64_t height,
                          int64_t width) __attribute__((always_inline)) {
    Vector lines[kLanes];
    FRIT_UNROLL for (int row = 0; row < kLanes; ++row) {
      lines[row] =
          row < height ? Load(from + (top + row) * from_stride + left, 1, width) : Vector{};
    }
    TransposeInPlace(lines);
    FRIT_UNROLL for (int column = 0; column < kLanes; ++column) {
      if (column < width) Store(lines[column], to + (left + column) * to_stride + top, 1, height);
    }
  };
  for (int64_t top = 0; top < rows; top += kLanes) {
    for (int64_t left = 0; left < columns; left += kLanes) {
      const bool is_whole = top + kLanes <= rows && left + kLanes <= columns;
      is_whole ? square(top, left, kLanes, kLanes) : square(top, left, rows - top, columns - left);
    }
  }
}

bool IsWithin(Strided<const float> matrix, int64_t rows, int64_t columns, float low, float high) {
  const auto holds = [&](float x) { return x >= low && x <= high; };
  // This settles most scans of a mask.
  if (!holds(*At(matrix, 0, columns - 1))) return false;
  if (matrix.row_stride == 0) rows = 1;
  if (matrix.column_stride == 0) columns = 1;
  const int64_t whole = matrix.column_stride == 1 ? columns / kLanes * kLanes : 0;
  IntVector differences{};
  bool is_within = true;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < whole; column += kLanes) {
      // Unlike `Clamp`, this changes a NaN.
      const Vector x = Load(At(matrix, row, 0) + column);
      const Vector raised = x >= low ? x : Splat(low);
      differences |= __builtin_bit_cast(IntVector, raised <= high ? raised : Splat(high)) ^
                     __builtin_bit_cast(IntVector, x);
    }
    for (int64_t column = whole; column < columns; ++column) {
      is_within &= holds(*At(matrix, row, column));
    }
  }
  int32_t any = 0;
  FRIT_UNROLL for (int lane = 0; lane < kLanes; ++lane) any |= differences[lane];
  return is_within && any == 0;
}

// ---- Softmax ----

void AddToSoftmax(const SoftmaxBlock& given) {
  const SoftmaxBlock block = given;
  for (int64_t query = 0; query < block.queries; query += kLanes) {
    float* const scores = block.scores + query;
    const auto mask = [&](const Strided<const float>& of, int64_t key) {
      return Load(At(of, key, query), of.column_stride, block.queries - query);
    };
    // A NaN never becomes the largest, but its own weight is NaN.
    Vector largest = Load(block.largest + query);
    for (int64_t key = 0; key < block.keys; ++key) {
      Vector score = Load(scores + key * kPanelWidth) * block.scale;
      if (block.fill.data) {
        const Vector fill = mask(block.fill, key);
        score = fill == 0.f ? score : fill;
      }
      if (block.bias.data) score += mask(block.bias, key);
      Store(score, scores + key * kPanelWidth);
      largest = score > largest ? score : largest;
    }
    const Vector shrink = Exp(Load(block.largest + query) - largest);
    Vector sum{};
    for (int64_t key = 0; key < block.keys; ++key) {
      const Vector weight = Exp(Load(scores + key * kPanelWidth) - largest);
      Store(weight, scores + key * kPanelWidth);
      sum += weight;
    }
    Store(largest, block.largest + query);
    Store(Load(block.sum + query) * shrink + sum, block.sum + query);
    for (int64_t row = 0; row < block.result_rows; ++row) {
      float* const result = block.results + row * kPanelWidth + query;
      Store(Load(result) * shrink, result);
    }
  }
}

void FinishSoftmax(const SoftmaxBlock& block, int64_t result_rows, float least_sum) {
  for (int64_t query = 0; query < block.queries; query += kLanes) {
    const Vector sum = Load(block.sum + query);
    const Vector factor = 1.f / (least_sum > sum ? Splat(least_sum) : sum);
    for (int64_t row = 0; row < result_rows; ++row) {
      float* const result = block.results + row * kPanelWidth + query;
      Store(Load(result) * factor, result);
    }
  }
}

// ---- Winograd's transforms, each along one axis ----

// Interpolates at 0, 1, -1 and infinity.
struct TwoOutputs {
  static constexpr int kSize = 2;

  FRIT_INLINE void Weights(const Vector* g, Vector* to) {
    to[0] = g[0];
    to[1] = (g[0] + g[2] + g[1]) * 0.5f;
    to[2] = (g[0] + g[2] - g[1]) * 0.5f;
    to[3] = g[2];
  }
  FRIT_INLINE void Input(const Vector* d, Vector* to) {
    to[0] = d[0] - d[2];
    to[1] = d[1] + d[2];
    to[2] = d[2] - d[1];
    to[3] = d[3] - d[1];
  }
  FRIT_INLINE void Output(const Vector* m, Vector* to) {
    to[0] = m[0] + m[1] + m[2];
    to[1] = m[1] - m[2] + m[3];
  }
};

// Interpolates at 0, ±a, ±b and infinity. These points lose less accuracy than 1 and 2 do.
struct FourOutputs {
  static constexpr int kSize = 4;
  static constexpr float kA = 0.625f, kB = 1.5f, kAa = kA * kA, kBb = kB * kB;

  FRIT_INLINE void PlusAndMinus(Vector even, float point, Vector odd, Vector* to) {
    to[0] = even + point * odd;
    to[1] = even - point * odd;
  }
  FRIT_INLINE void Weights(const Vector* g, Vector* to) {
    constexpr float kAtA = 1 / (2 * kAa * (kAa - kBb));
    constexpr float kAtB = 1 / (2 * kBb * (kBb - kAa));
    to[0] = g[0] / (kAa * kBb);
    PlusAndMinus((g[0] + kAa * g[2]) * kAtA, kA, g[1] * kAtA, to + 1);
    PlusAndMinus((g[0] + kBb * g[2]) * kAtB, kB, g[1] * kAtB, to + 3);
    to[5] = g[2];
  }
  FRIT_INLINE void Input(const Vector* d, Vector* to) {
    to[0] = d[4] - (kAa + kBb) * d[2] + kAa * kBb * d[0];
    PlusAndMinus(d[4] - kBb * d[2], kA, d[3] - kBb * d[1], to + 1);
    PlusAndMinus(d[4] - kAa * d[2], kB, d[3] - kAa * d[1], to + 3);
    to[5] = d[5] - (kAa + kBb) * d[3] + kAa * kBb * d[1];
  }
  FRIT_INLINE void Output(const Vector* m, Vector* to) {
    const Vector even_a = m[1] + m[2], odd_a = m[1] - m[2];
    const Vector even_b = m[3] + m[4], odd_b = m[3] - m[4];
    to[0] = m[0] + even_a + even_b;
    to[1] = kA * odd_a + kB * odd_b;
    to[2] = kAa * even_a + kBb * even_b;
    to[3] = m[5] + kAa * kA * odd_a + kBb * kB * odd_b;
  }
};

// Applies `transform` along both axes of the square that `get(row, column)` reads.
template <int kFrom, int kTo, auto transform, typename Get, typename Put>
FRIT_INLINE void TransformSquare(Get get, Put put) {
  Vector halfway[kTo][kFrom];
  Vector from[kFrom];
  Vector to[kTo];
  FRIT_UNROLL for (int row = 0; row < kFrom; ++row) {
    FRIT_UNROLL for (int column = 0; column < kFrom; ++column) from[column] = get(row, column);
    transform(from, to);
    FRIT_UNROLL for (int column = 0; column < kTo; ++column) halfway[column][row] = to[column];
  }
  FRIT_UNROLL for (int column = 0; column < kTo; ++column) {
    transform(halfway[column], to);
    FRIT_UNROLL for (int row = 0; row < kTo; ++row) put(row, column, to[row]);
  }
}

template <typename F, int kSide = F::kSize + 2>
void TransformWeights(const float* taps, int64_t channels, float* panels) {
  for (int64_t channel = 0; channel < channels; ++channel) {
    for (int64_t lane = 0; lane < kPanelWidth; lane += kLanes) {
      TransformSquare<3, kSide, F::Weights>(
          [&](int row, int column) {
            return Load(taps + (channel * 9 + row * 3 + column) * kPanelWidth + lane);
          },
          [&](int row, int column, Vector x) {
            Store(x, panels + ((row * kSide + column) * channels + channel) * kPanelWidth + lane);
          });
    }
  }
}

template <typename F, int kSide = F::kSize + 2>
void TransformInput(const WinogradTile tile, const float* image) {
  const auto transform = [&](auto has_pixel) __attribute__((always_inline)) {
    for (int64_t channel = 0; channel < tile.channels; channel += kLanes) {
      TransformSquare<kSide, kSide, F::Input>(
          [&](int row, int column) {
            if (!has_pixel(tile.top + row, tile.left + column)) return Vector{};
            const int64_t pixel = (tile.top + row) * tile.width + tile.left + column;
            return Load(image + pixel * tile.channels + channel);
          },
          [&](int row, int column, Vector x) {
            Store(x, tile.points + (row * kSide + column) * tile.point_stride + channel);
          });
    }
  };
  const auto has_pixel = [&](int64_t y, int64_t x) {
    return y >= 0 && y < tile.height && x >= 0 && x < tile.width;
  };
  if (has_pixel(tile.top, tile.left) && has_pixel(tile.top + kSide - 1, tile.left + kSide - 1)) {
    transform([](int64_t, int64_t) { return true; });
  } else {
    transform(has_pixel);
  }
}

template <typename F, int kSide = F::kSize + 2>
bool TransformOutput(const WinogradTile tile, const Epilogue& epilogue) {
  alignas(kCacheLine) float sums[F::kSize][F::kSize][kPanelWidth];
  Vector total{};
  for (int64_t lane = 0; lane < tile.channels; lane += kLanes) {
    TransformSquare<kSide, F::kSize, F::Output>(
        [&](int row, int column) {
          return Load(tile.points + (row * kSide + column) * tile.point_stride + lane);
        },
        [&](int row, int column, Vector x) {
          Store(x, &sums[row][column][lane]);
          total += x;
        });
  }
  for (int64_t row = 0; row < Least(F::kSize, tile.height - tile.top); ++row) {
    Finish(epilogue, sums[row][0], (tile.top + row) * tile.width + tile.left,
           Least(F::kSize, tile.width - tile.left), tile.channels);
  }
  float all = 0;
  FRIT_UNROLL for (int lane = 0; lane < kLanes; ++lane) all += total[lane];
  return __builtin_isfinite(all);
}

}  // namespace

extern const Routines FRIT_ROUTINES;
constinit const Routines FRIT_ROUTINES = {
    .lanes = kLanes,
    .panel_width = kPanelWidth,
    .depth_block = kLanes == 8 ? 256 : 384,
    .multiply = Multiply,
    .transpose = Transpose,
    .is_within = IsWithin,
    .add_to_softmax = AddToSoftmax,
    .finish_softmax = FinishSoftmax,
    .transform_weights =
        [](int size, const float* taps, int64_t channels, float* panels) {
          (size == 2 ? TransformWeights<TwoOutputs> : TransformWeights<FourOutputs>)(taps, channels,
                                                                                     panels);
        },
    .transform_input =
        [](const WinogradTile& tile, const float* image) {
          (tile.size == 2 ? TransformInput<TwoOutputs> : TransformInput<FourOutputs>)(tile, image);
        },
    .transform_output =
        [](const WinogradTile& tile, const Epilogue& epilogue) {
          return (tile.size == 2 ? TransformOutput<TwoOutputs>
                                 : TransformOutput<FourOutputs>)(tile, epilogue);
        },
};

}  // namespace frit::cpu::packed
