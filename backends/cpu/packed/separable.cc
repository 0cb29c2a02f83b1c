#include "frit/backends/cpu/packed/separable.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <optional>

#include "frit/backends/cpu/constant_weights.h"
#include "frit/backends/cpu/packed/convolution.h"
#include "frit/backends/cpu/packed/partition.h"
#include "frit/backends/cpu/packed/separable_op.h"
#include "frit/backends/cpu/packed/weight_panels.h"
#include "frit/ir/error.h"
#include "frit/ir/process/interruption.h"
#include "frit/runtime/machine.h"

namespace frit::cpu::packed {
namespace {

// A pointwise layer reads its weights once for this many pixels, which makes that cheap.
constexpr int64_t kBlockPixels = 16 * kTileRows;
// Workers that divide an image by lines both widen the lines between them. That may add one line
// to this many.
constexpr int64_t kLinesPerRepeatedLine = 7;
// The depthwise layer reads this many channels at a time, just after they are made.
constexpr int64_t kChunkChannels = 64;

struct Span {
  int64_t size() const { return end - first; }
  Span Share(int64_t index, int64_t count) const {
    return {first + size() * index / count, first + size() * (index + 1) / count};
  }

  int64_t first = 0;
  int64_t end = 0;
};

// Some lines of one image's result.
struct Strip {
  int64_t image = 0;
  Span result;
  // The lines of the image that they read. The strip before left the first `kept` of them, after
  // `dropped` others.
  Span read;
  int64_t kept = 0;
  int64_t dropped = 0;
};

struct Layer {
  // For the channels from `channel` on, of pixels that are `out_stride` apart.
  Epilogue EpilogueFor(const runtime::Launch& launch, int64_t channel, float* out,
                       int64_t out_stride) const {
    Epilogue epilogue{.activation = activation, .out = {out, out_stride, 1}};
    if (bias_slot >= 0) {
      epilogue.bias = {reinterpret_cast<float*>(launch.buffers[bias_slot]) + channel, 0, 1};
    }
    return epilogue;
  }

  WeightPanels panels;
  gemm::Activation activation;
  // Among the launch's buffers.
  int weight_slot = -1;
  int bias_slot = -1;
};

// Multiplies dense pixels by some of a pointwise layer's panels. The epilogue starts at the first.
void MultiplyPixels(const runtime::Launch& launch, const Layer& layer, const float* x,
                    int64_t pixels, Span panels, const Epilogue& epilogue, float* sums) {
  const Routines& routines = *layer.panels.routines;
  const int64_t width = routines.panel_width;
  const int64_t depth = layer.panels.depth;
  const int64_t depth_block = RoundUp(CeilDiv(depth, CeilDiv(depth, routines.depth_block)), 4);
  const int64_t blocks = CeilDiv(pixels, kBlockPixels);
  const auto packed = [&](int64_t panel, int64_t start) {
    return launch.buffers[layer.weight_slot] + (panel * depth + start) * width * 4;
  };
  for (int64_t block = 0; block < blocks; ++block) {
    const Span rows = Span{0, pixels}.Share(block, blocks);
    for (int64_t panel = panels.first; panel < panels.end; ++panel) {
      Epilogue own = epilogue;
      const auto advance = [&](auto& matrix) {
        if (matrix.data == nullptr) return;
        matrix.data += rows.first * matrix.row_stride + (panel - panels.first) * width;
      };
      advance(own.bias);
      advance(own.residual);
      advance(own.out);
      for (int64_t start = 0; start < depth; start += depth_block) {
        const int64_t end = std::min(start + depth_block, depth);
        const bool is_last = end == depth && panel + 1 == panels.end;
        routines.multiply({.x = {x + rows.first * depth + start, depth, 1},
                           .panel = packed(panel, start),
                           .rows = rows.size(),
                           .columns = std::min(width, layer.panels.columns - panel * width),
                           .depth = end - start,
                           .sums = sums,
                           .accumulate = start > 0,
                           .next_panel = is_last ? nullptr : packed(panel, end),
                           .epilogue = end == depth ? &own : nullptr,
                           // The number of pixels follows the size of the cache.
                           .sums_in_order = true});
      }
    }
  }
}

// Its first buffer is the images, and its last the result.
class SeparableKernel : public runtime::Kernel {
 public:
  struct Layers {
    Layer first;
    Layer depthwise;
    std::optional<Layer> last;
    int residual_slot = -1;
    int out_slot = -1;
  };

  SeparableKernel(const Layers& layers, const Slide& down, const Slide& across, int64_t batch,
                  const hlir::BuildOptions& options)
      : layers_(layers),
        down_(down),
        across_(across),
        lines_(batch * down.result),
        channels_(layers_.first.panels.columns),
        width_(layers_.first.panels.routines->panel_width) {
    DivideWork(batch, options.pool->num_threads());
    const int64_t panels = layers_.first.panels.panels();
    const int64_t own_channels = std::min(channels_, CeilDiv(panels, channel_shares_) * width_);
    const int64_t line_bytes = (down.stride * across.image + across.result) * own_channels * 4;
    const int64_t cached_lines = options.machine->caches.l2 / 2 / line_bytes;
    strip_lines_ =
        std::min(std::max(cached_lines, CeilDiv(kBlockPixels, across.result)), down.result);
    wide_pixels_ = std::min(down.image, (strip_lines_ - 1) * down.stride + Reach()) * across.image;
    wide_floats_ = wide_pixels_ * RoundUp(own_channels, width_);
    const int64_t filtered = NarrowsEachStrip() ? strip_lines_ * across.result * channels_ : 0;
    worker_floats_ = kBlockPixels * width_ + wide_floats_ + RoundUp(filtered, 64);
  }

  int64_t scratch_bytes() const override {
    const bool keeps_filtered = layers_.last && !NarrowsEachStrip();
    return 4 * (workers() * worker_floats_ + (keeps_filtered ? pixels() * channels_ : 0));
  }

  void Run(const runtime::Launch& launch) const override {
    launch.pool.ParallelFor(workers(), [&](int worker) { RunStrips(launch, worker); });
    if (!layers_.last || NarrowsEachStrip()) return;
    const Partition parts(1, pixels(), layers_.last->panels.panels(), kBlockPixels, workers());
    parts.Run(launch.pool, 1, layers_.last->panels.panels(),
              [&](int worker, const Partition::Span& span) {
                Narrow(launch, ScratchOf(launch, workers()) + span.first_row * channels_,
                       {span.first_row, span.first_row + span.rows},
                       {span.first_panel, span.end_panel}, ScratchOf(launch, worker));
              });
  }

 private:
  int workers() const { return line_shares_ * channel_shares_; }
  int64_t pixels() const { return lines_ * across_.result; }
  int64_t Reach() const { return (down_.taps - 1) * down_.dilation + 1; }
  // The last layer needs all the channels of a pixel.
  bool NarrowsEachStrip() const { return layers_.last && channel_shares_ == 1; }
  float* ScratchOf(const runtime::Launch& launch, int worker) const {
    return reinterpret_cast<float*>(launch.scratch) + worker * worker_floats_;
  }

  // By lines if that repeats little, and else by channels too.
  void DivideWork(int64_t batch, int threads) {
    const double work = 1.0 * batch * down_.image * across_.image * channels_ *
                        (layers_.first.panels.depth + layers_.depthwise.panels.depth);
    const auto workers = WorkersFor(work, threads);
    const int64_t repeated = std::max<int64_t>(Reach() - down_.stride, 0);
    const int64_t panels = layers_.first.panels.panels();
    for (line_shares_ = workers; line_shares_ > 1; --line_shares_) {
      if (workers % line_shares_ != 0 || line_shares_ > lines_) continue;
      // A worker has a neighbour on one side or on both, unless it has whole images.
      const int64_t sides = batch % line_shares_ == 0 ? 0 : std::min(line_shares_ - 1, 2);
      const int64_t own = lines_ / line_shares_ * down_.stride;
      const bool repeats_little = sides * repeated * kLinesPerRepeatedLine <= 2 * own;
      if (repeats_little || panels < 2 * workers / line_shares_) break;
    }
    channel_shares_ = static_cast<int>(std::min<int64_t>(workers / line_shares_, panels));
  }

  // The lines of one image that these lines of its result read.
  Span LinesUnder(Span result) const {
    const int64_t top = result.first * down_.stride - down_.pad_before;
    const int64_t bottom = top + (result.size() - 1) * down_.stride + Reach();
    return {std::clamp<int64_t>(top, 0, down_.image), std::clamp<int64_t>(bottom, 0, down_.image)};
  }

  void RunStrips(const runtime::Launch& launch, int worker) const {
    const Span lines = Span{0, lines_}.Share(worker / channel_shares_, line_shares_);
    const Span panels =
        Span{0, layers_.first.panels.panels()}.Share(worker % channel_shares_, channel_shares_);
    const int64_t chunks = CeilDiv(panels.size(), CeilDiv(kChunkChannels, width_));
    float* const sums = ScratchOf(launch, worker);
    float* const wide = sums + kBlockPixels * width_;
    Strip strip;
    for (int64_t line = lines.first; line < lines.end && !IsInterrupted();
         line += strip.result.size()) {
      strip = StripAfter(strip, line, lines.end);
      const Span pixels{line * across_.result, (line + strip.result.size()) * across_.result};
      float* filtered = wide + wide_floats_;
      if (!NarrowsEachStrip()) {
        filtered = (layers_.last ? ScratchOf(launch, workers()) : Result(launch)) +
                   pixels.first * channels_;
      }
      for (int64_t chunk = 0; chunk < chunks; ++chunk) {
        const Span own = panels.Share(chunk, chunks);
        const Span channels{own.first * width_, std::min(own.end * width_, channels_)};
        float* const own_wide = wide + (own.first - panels.first) * width_ * wide_pixels_;
        Widen(launch, strip, channels, own_wide, sums);
        Filter(launch, strip, channels, own_wide, filtered + channels.first);
      }
      if (NarrowsEachStrip()) {
        Narrow(launch, filtered, pixels, {0, layers_.last->panels.panels()}, sums);
      }
    }
  }

  // It starts at `line` of the whole batch's result, and ends by `end`.
  Strip StripAfter(const Strip& before, int64_t line, int64_t end) const {
    const int64_t top = line % down_.result;
    const int64_t left = std::min(end - line, down_.result - top);
    const Span result{top, top + CeilDiv(left, CeilDiv(left, strip_lines_))};
    const Span read = LinesUnder(result);
    const int64_t kept = top == 0 ? 0 : std::max<int64_t>(before.read.end - read.first, 0);
    return {line / down_.result, result, read, kept, before.read.size() - kept};
  }

  // Makes `wide` hold the first layer's results for the lines that the strip reads.
  void Widen(const runtime::Launch& launch, const Strip& strip, Span channels, float* wide,
             float* sums) const {
    const Layer& layer = layers_.first;
    const int64_t line_floats = across_.image * channels.size();
    std::memmove(wide, wide + strip.dropped * line_floats, strip.kept * line_floats * 4);
    const int64_t pixel =
        (strip.image * down_.image + strip.read.first + strip.kept) * across_.image;
    MultiplyPixels(
        launch, layer,
        reinterpret_cast<const float*>(launch.buffers[0]) + pixel * layer.panels.depth,
        (strip.read.size() - strip.kept) * across_.image,
        {channels.first / width_, CeilDiv(channels.end, width_)},
        layer.EpilogueFor(launch, channels.first, wide + strip.kept * line_floats, channels.size()),
        sums);
  }

  // The depthwise layer, which takes the lines that are held for a whole image.
  void Filter(const runtime::Launch& launch, const Strip& strip, Span channels, const float* wide,
              float* out) const {
    const Span held = strip.read;
    const Span lines = strip.result;
    const Layer& layer = layers_.depthwise;
    Slide down = down_;
    down.image = held.size();
    down.result = lines.size();
    down.pad_before = held.first - (lines.first * down_.stride - down_.pad_before);
    layer.panels.routines->convolve_depthwise(
        {down, across_, channels.size(), 1, held.size() * across_.image * channels.size()}, wide,
        reinterpret_cast<const float*>(launch.buffers[layer.weight_slot]) +
            channels.first * layer.panels.depth,
        0, lines.size() * across_.result,
        layer.EpilogueFor(launch, channels.first, out, channels_));
  }

  void Narrow(const runtime::Launch& launch, const float* filtered, Span pixels, Span panels,
              float* sums) const {
    const Layer& layer = layers_.last.value();
    const int64_t outputs = layer.panels.columns;
    const int64_t corner = pixels.first * outputs + panels.first * width_;
    Epilogue epilogue =
        layer.EpilogueFor(launch, panels.first * width_, Result(launch) + corner, outputs);
    if (const int slot = layers_.residual_slot; slot >= 0) {
      epilogue.residual = {reinterpret_cast<float*>(launch.buffers[slot]) + corner, outputs, 1};
    }
    MultiplyPixels(launch, layer, filtered, pixels.size(), panels, epilogue, sums);
  }

  float* Result(const runtime::Launch& launch) const {
    return reinterpret_cast<float*>(launch.buffers[layers_.out_slot]);
  }

  Layers layers_;
  Slide down_;
  Slide across_;
  // Of the result, over the whole batch.
  int64_t lines_;
  // Between the layers.
  int64_t channels_;
  int64_t width_;
  int line_shares_ = 1;
  int channel_shares_ = 1;
  int64_t strip_lines_ = 1;
  int64_t wide_pixels_ = 0;
  int64_t wide_floats_ = 0;
  int64_t worker_floats_ = 0;
};

}  // namespace

bool CanConvolveSeparably(const Op& op) {
  const auto [first, depthwise, last] = SeparableOf(op);
  const auto is_packable = [](Value weight) { return ConstantOf(weight) && !weight.is_empty(); };
  return HasRoutines() && op.result().dtype() == DType::kF32 && !first.x.is_empty() &&
         !op.result().is_empty() && is_packable(first.weight) && is_packable(depthwise.weight) &&
         (!last || is_packable(last->weight));
}

hlir::BuiltKernel BuildSeparable(const Op& op, const Routines& routines,
                                 const hlir::BuildOptions& options) {
  Require(CanConvolveSeparably(op),
          "takes only f32 images that are not empty, and constant weights");
  const Separable separable = SeparableOf(op);
  const Value x = separable.first.x;
  hlir::BuiltKernel built{.reads = {x}, .writes = {op.result()}};
  const auto read = [&](Value value) {
    if (value) built.reads.push_back(value);
    return value ? static_cast<int>(built.reads.size()) - 1 : -1;
  };
  const auto layer_of = [&](const gemm::Convolution& convolution) {
    WeightPanels panels = WeightPanels::OfFilters(convolution.weight, 1, routines);
    panels.is_prepacked = true;
    built.constants.push_back(panels.Prepack(convolution.weight, options));
    return Layer{.panels = panels,
                 .activation = convolution.activation,
                 .bias_slot = read(convolution.bias)};
  };
  SeparableKernel::Layers layers{layer_of(separable.first), layer_of(separable.depthwise)};
  if (separable.last) {
    layers.last = layer_of(*separable.last);
    layers.residual_slot = read(separable.last->residual);
  }
  auto slot = static_cast<int>(built.reads.size());
  layers.first.weight_slot = slot++;
  layers.depthwise.weight_slot = slot++;
  if (layers.last) layers.last->weight_slot = slot++;
  layers.out_slot = slot;

  const Window& window = separable.depthwise.window;
  built.kernel =
      std::make_shared<SeparableKernel>(layers, SlideOf(window, 0, x, op.result()),
                                        SlideOf(window, 1, x, op.result()), x.size(0), options);
  return built;
}

}  // namespace frit::cpu::packed
