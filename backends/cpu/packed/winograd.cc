#include "frit/backends/cpu/packed/winograd.h"

#include <algorithm>
#include <atomic>

#include "frit/backends/cpu/constant_weights.h"
#include "frit/backends/cpu/packed/convolution.h"
#include "frit/backends/cpu/packed/pack_panel.h"
#include "frit/backends/cpu/packed/partition.h"
#include "frit/backends/gemm/ops.h"
#include "frit/ir/error.h"
#include "frit/runtime/machine.h"

namespace frit::cpu::packed {
namespace {

// The input transform takes whole vectors of channels.
constexpr int64_t kChannelMultiple = 16;
// Each block of tiles reads all the weights, so a block of fewer tiles would wait on memory.
constexpr int64_t kLeastBlockTiles = 5 * kTileRows;
// A block with this much transformed input reuses the weights enough, however large the cache is.
constexpr int64_t kEnoughBlockBytes = 256 << 10;
// Keeps the points of a tile out of each other's cache sets.
constexpr int64_t kPointPadding = 16;

int64_t PointsOf(int tile_size) { return int64_t{tile_size + 2} * (tile_size + 2); }

int64_t TilesOf(const Shape& result, int tile_size) {
  return result[0] * CeilDiv(result[1], tile_size) * CeilDiv(result[2], tile_size);
}

class WinogradKernel : public runtime::Kernel {
 public:
  WinogradKernel(const Op& op, int tile_size, const hlir::BuiltKernel& direct,
                 const Routines& routines, const hlir::BuildOptions& options)
      : direct_(direct.kernel),
        routines_(routines),
        size_(tile_size),
        points_(PointsOf(tile_size)),
        in_(op.operand(0).shape()),
        out_(op.result().shape()),
        tiles_(TilesOf(out_, size_)),
        panels_(CeilDiv(out_[3], routines.panel_width)),
        threads_(options.pool->num_threads()),
        num_reads_(std::ssize(direct.reads)) {
    const gemm::Convolution convolution = gemm::ConvolutionOf(op);
    pad_ = convolution.window.pad_before;
    activation_ = convolution.activation;
    const auto slot = [&](Value value) {
      return std::ranges::find(direct.reads, value) - direct.reads.begin();
    };
    x_slot_ = slot(convolution.x);
    bias_slot_ = slot(convolution.bias);
    residual_slot_ = slot(convolution.residual);
    // A block's transformed input stays in the L2 cache, beside its sums and the weights.
    const int64_t block_bytes = std::min(options.machine->caches.l2 / 2, kEnoughBlockBytes);
    const int64_t block_tiles = block_bytes / (points_ * in_[3] * 4) / kTileRows * kTileRows;
    const int64_t most_tiles = std::max(block_tiles, kLeastBlockTiles);
    partition_ = Partition(1, tiles_, panels_, most_tiles, threads_);
    // Blocks that are cut small to give each worker one would each read all the weights.
    runs_in_stages_ =
        partition_.units() < threads_ || partition_.max_rows() < std::min(tiles_, most_tiles) / 2;
    const int64_t rows = runs_in_stages_ ? tiles_ : partition_.max_rows();
    input_stride_ = rows * in_[3] + kPointPadding;
    sums_stride_ = rows * routines.panel_width + kPointPadding;
  }

  int64_t scratch_bytes() const override {
    const int64_t floats = runs_in_stages_ ? points_ * (input_stride_ + panels_ * sums_stride_)
                                           : partition_.workers() * worker_floats();
    return std::max(floats * 4, direct_->scratch_bytes());
  }

  void Run(const runtime::Launch& launch) const override {
    const bool all_finite = runs_in_stages_ ? RunInStages(launch) : RunInBlocks(launch);
    if (all_finite) return;
    // The direct kernel takes the same buffers, except for the packed weights.
    std::byte* buffers[5];
    *std::copy_n(launch.buffers, num_reads_, buffers) = launch.buffers[num_reads_ + 1];
    runtime::Launch again = launch;
    again.buffers = buffers;
    direct_->Run(again);
  }

 private:
  int64_t worker_floats() const { return points_ * (input_stride_ + sums_stride_); }

  // Sets the tile's place in the result, and returns which image of the batch it is in.
  int64_t Locate(int64_t index, WinogradTile& tile) const {
    const int64_t across = CeilDiv(out_[2], size_);
    const int64_t down = CeilDiv(out_[1], size_);
    tile.left = index % across * size_;
    tile.top = index / across % down * size_;
    return index / across / down;
  }

  // Each worker takes blocks of tiles through all three steps. Both of these return whether every
  // sum was finite.
  bool RunInBlocks(const runtime::Launch& launch) const {
    std::atomic<bool> all_finite = true;
    partition_.Run(launch.pool, panels_, panels_, [&](int worker, const Partition::Span& span) {
      float* const inputs = reinterpret_cast<float*>(launch.scratch) + worker * worker_floats();
      float* const sums = inputs + points_ * input_stride_;
      for (int64_t row = 0; row < span.rows; ++row)
        TransformInput(launch, span.first_row + row, inputs + row * in_[3]);
      for (int64_t panel = span.first_panel; panel < span.end_panel; ++panel) {
        for (int64_t point = 0; point < points_; ++point)
          Multiply(launch, panel, point, span.rows, inputs, sums);
        for (int64_t row = 0; row < span.rows; ++row) {
          if (!TransformOutput(launch, span.first_row + row, panel,
                               sums + row * routines_.panel_width))
            all_finite = false;
        }
      }
    });
    return all_finite;
  }

  // The workers share each step in turn, and so can divide the products by their points.
  bool RunInStages(const runtime::Launch& launch) const {
    auto* const inputs = reinterpret_cast<float*>(launch.scratch);
    const auto sums_of = [&](int64_t panel) {
      return inputs + points_ * (input_stride_ + panel * sums_stride_);
    };
    const auto share = [&](int64_t units, double work_in_each, auto body) {
      launch.pool.ShareOut(WorkersFor(static_cast<double>(units) * work_in_each, threads_), units,
                           units, [&](int, int64_t first, int64_t end) {
                             for (int64_t unit = first; unit < end; ++unit) body(unit);
                           });
    };
    // Transforming a value takes about as long as this many multiply-adds in a product.
    constexpr int64_t kTransformWork = 24;
    const int64_t width = routines_.panel_width;
    std::atomic<bool> all_finite = true;
    share(tiles_, points_ * in_[3] * kTransformWork,
          [&](int64_t tile) { TransformInput(launch, tile, inputs + tile * in_[3]); });
    share(panels_ * points_, tiles_ * in_[3] * width, [&](int64_t unit) {
      Multiply(launch, unit / points_, unit % points_, tiles_, inputs, sums_of(unit / points_));
    });
    share(tiles_ * panels_, points_ * width * kTransformWork, [&](int64_t unit) {
      const int64_t tile = unit / panels_;
      if (!TransformOutput(launch, tile, unit % panels_, sums_of(unit % panels_) + tile * width))
        all_finite = false;
    });
    return all_finite;
  }

  static float* Floats(const runtime::Launch& launch, int64_t slot) {
    return reinterpret_cast<float*>(launch.buffers[slot]);
  }

  void TransformInput(const runtime::Launch& launch, int64_t number, float* points) const {
    WinogradTile tile{size_, in_[3], points, input_stride_, 0, 0, in_[1], in_[2]};
    const int64_t image = Locate(number, tile);
    tile.top -= pad_[0];
    tile.left -= pad_[1];
    routines_.transform_input(tile, Floats(launch, x_slot_) + image * in_[1] * in_[2] * in_[3]);
  }

  int64_t ColumnsOf(int64_t panel) const {
    return std::min(routines_.panel_width, out_[3] - panel * routines_.panel_width);
  }

  void Multiply(const runtime::Launch& launch, int64_t panel, int64_t point, int64_t tiles,
                const float* inputs, float* sums) const {
    const int64_t panel_bytes = in_[3] * routines_.panel_width * 4;
    const std::byte* weights = launch.buffers[num_reads_] + (panel * points_ + point) * panel_bytes;
    routines_.multiply({.x = {inputs + point * input_stride_, in_[3], 1},
                        .panel = weights,
                        .rows = tiles,
                        .columns = ColumnsOf(panel),
                        .depth = in_[3],
                        .sums = sums + point * sums_stride_,
                        .next_panel = weights + panel_bytes,
                        .sums_in_order = tiles_ > kTileRows});
  }

  bool TransformOutput(const runtime::Launch& launch, int64_t number, int64_t panel,
                       float* points) const {
    const int64_t column = panel * routines_.panel_width;
    WinogradTile tile{size_, ColumnsOf(panel), points, sums_stride_, 0, 0, out_[1], out_[2]};
    const int64_t offset = Locate(number, tile) * out_[1] * out_[2] * out_[3] + column;
    Epilogue epilogue{.activation = activation_,
                      .out = {Floats(launch, num_reads_ + 1) + offset, out_[3], 1}};
    if (bias_slot_ < num_reads_) epilogue.bias = {Floats(launch, bias_slot_) + column, 0, 1};
    if (residual_slot_ < num_reads_)
      epilogue.residual = {Floats(launch, residual_slot_) + offset, out_[3], 1};
    return routines_.transform_output(tile, epilogue);
  }

  std::shared_ptr<const runtime::Kernel> direct_;
  const Routines& routines_;
  int size_;
  int64_t points_;
  // NHWC.
  Shape in_;
  Shape out_;
  int64_t tiles_;
  int64_t panels_;
  int threads_;
  Ints pad_;
  gemm::Activation activation_;
  // The packed weights and then the result follow the reads. An absent operand's slot is past them.
  int64_t num_reads_;
  int64_t x_slot_;
  int64_t bias_slot_;
  int64_t residual_slot_;
  Partition partition_;
  bool runs_in_stages_;
  int64_t input_stride_;
  int64_t sums_stride_;
};

Tensor PackWeights(Value weight, int tile_size, const Routines& routines,
                   const hlir::BuildOptions& options) {
  const int64_t width = routines.panel_width;
  const int64_t outputs = weight.size(0);
  const int64_t inputs = weight.size(1);
  const int64_t panels = CeilDiv(outputs, width);
  const int64_t panel_floats = PointsOf(tile_size) * inputs * width;
  const hlir::Packing packing{
      .bytes = panels * panel_floats * 4,
      .transform = absl::StrCat("winograd", ToString(Ints{tile_size, width, inputs}))};
  runtime::ThreadPool& pool = *options.pool;
  return PackOnce(weight, packing, options, [&](const Tensor& from, std::byte* to) {
    const int tasks = pool.num_threads();
    const Tensor taps({DType::kF32, {tasks, inputs * 9, width}});
    const MatrixBytes matrix{from.data(), 4, 1, inputs * 9};
    pool.ParallelFor(tasks, [&](int task) {
      float* own = taps.data<float>() + task * inputs * 9 * width;
      for (int64_t panel = panels * task / tasks; panel < panels * (task + 1) / tasks; ++panel) {
        PackPanel(matrix.From(0, panel * width), inputs * 9,
                  std::min(width, outputs - panel * width), width,
                  reinterpret_cast<std::byte*>(own), routines);
        routines.transform_weights(tile_size, own, inputs,
                                   reinterpret_cast<float*>(to) + panel * panel_floats);
      }
    });
  });
}

bool SuitsWinograd(const Op& op) {
  const gemm::Convolution convolution = gemm::ConvolutionOf(op);
  const Window& window = convolution.window;
  return CanConvolve(op) && convolution.groups == 1 && ConstantOf(convolution.weight) != nullptr &&
         window.size == Ints{3, 3} && window.stride == Ints{1, 1} &&
         window.dilation == Ints{1, 1} && convolution.weight.size(1) % kChannelMultiple == 0;
}

}  // namespace

int WinogradTileSize(const Op& op) {
  if (!SuitsWinograd(op)) return 0;
  const int64_t inputs = op.operand(1).size(1);
  const int64_t outputs = op.operand(1).size(0);
  // A batch that starts small often stays so, and then larger weights would not pay.
  Shape result = op.result().sizes().estimates();
  result[0] = op.result().dim(0).hint();
  // Costs are in multiply-adds for each pair of an input and an output channel. The weights stream
  // from memory while the arithmetic goes on.
  constexpr double kReadingAWeight = 24;
  constexpr double kTransformingAPoint = 12;
  constexpr double kRequiredGain = 1.1;
  const double transforms = kTransformingAPoint * (inputs + outputs) / inputs / outputs;
  const int64_t pixels = NumElements(result) / outputs;
  double best_cost = 9 * std::max<double>(pixels, kReadingAWeight) / kRequiredGain;
  int best_size = 0;
  for (int size : {2, 4}) {
    const double cost =
        PointsOf(size) * std::max(TilesOf(result, size) * (1 + transforms), kReadingAWeight);
    if (cost < best_cost) std::tie(best_cost, best_size) = std::pair(cost, size);
  }
  return best_size;
}

int64_t WinogradWeightBytes(const Op& convolution, int tile_size) {
  return convolution.operand(1).type().num_bytes() / 9 * PointsOf(tile_size);
}

hlir::BuiltKernel BuildWinograd(const Op& convolution, int tile_size, const Routines& routines,
                                const hlir::BuildOptions& options) {
  Require(tile_size != 0 && SuitsWinograd(convolution),
          "Winograd's algorithm does not suit this convolution");
  hlir::BuiltKernel direct = BuildConvolution(convolution, routines, options, /*prepack=*/false);
  direct.kernel =
      std::make_shared<WinogradKernel>(convolution, tile_size, direct, routines, options);
  direct.constants = {PackWeights(convolution.operand(1), tile_size, routines, options)};
  return direct;
}

}  // namespace frit::cpu::packed
