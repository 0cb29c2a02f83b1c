// The `xpu` target's device: a simulation on the host, in integer arithmetic.

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <numbers>
#include <span>

#include "frit/backends/xpu/device.h"
#include "frit/backends/xpu/integer_tile.h"
#include "frit/ir/tensor/shape.h"
#include "frit/runtime/device.h"

namespace frit::xpu {
namespace {

// Device addresses have this bit flipped, so that the host faults if it reads one directly.
template <typename T>
T* Flipped(T* address) {
  const uintptr_t bits = std::bit_cast<uintptr_t>(address);
  return std::bit_cast<T*>(bits == 0 ? 0 : bits ^ uintptr_t{1} << 62);
}

void Activate(Activation activation, float slope, std::span<float> values) {
  const auto apply = [&](auto function) {
    std::ranges::transform(values, values.begin(), function);
  };
  // With a NaN first, std::max and std::min give it back.
  const auto relu6 = [](float x) { return std::min(std::max(x, 0.0f), 6.0f); };
  switch (activation) {
    case Activation::kLinear:
      return;
    case Activation::kRelu:
      return apply([](float x) { return std::max(x, 0.0f); });
    case Activation::kRelu6:
      return apply(relu6);
    case Activation::kSigmoid:
      return apply([](float x) { return 1 / (1 + std::exp(-x)); });
    case Activation::kTanh:
      return apply([](float x) { return std::tanh(x); });
    case Activation::kGelu:
      return apply(
          [](float x) { return x / 2 * (1 + std::erf(x / std::numbers::sqrt2_v<float>)); });
    case Activation::kLeakyRelu:
      return apply([&](float x) { return x > 0 ? x : x * slope; });
    case Activation::kHardSwish:
      return apply([&](float x) { return x * relu6(x + 3) / 6; });
    case Activation::kHardSigmoid:
      return apply([&](float x) { return relu6(x + 3) / 6; });
    case Activation::kSwish:
      return apply([](float x) { return x / (1 + std::exp(-x)); });
  }
}

// A convolution, or a matmul as one of 1x1 over a row of pixels whose channels are adjacent.
class Product {
 public:
  explicit Product(const Conv2dCall& call, bool channels_are_adjacent = false)
      : call_(call),
        pixels_(call.out_shape[2] * call.out_shape[3]),
        inputs_(call.x_shape[1] / call.groups),
        outputs_(call.out_shape[1] / call.groups),
        depth_(inputs_ * call.size[0] * call.size[1]),
        x_count_(call.x_shape[0] * call.x_shape[1] * call.x_shape[2] * call.x_shape[3]),
        channels_are_adjacent_(channels_are_adjacent),
        range_(call.bits == 8 ? 127 : 32767) {}

  static Product Of(const FcCall& fc) {
    Conv2dCall call;
    static_cast<FusedCall&>(call) = fc;
    call.x_shape = {1, fc.depth, 1, fc.rows};
    call.out_shape = {1, fc.columns, 1, fc.rows};
    return Product(call, true);
  }

  // The quantised x, and then a panel for each thread.
  int64_t WorkspaceBytes(int threads) const { return 2 * (steps_size() + threads * panel_size()); }

  void Run(runtime::ThreadPool& pool) const {
    const int threads = pool.num_threads();
    auto* const steps = reinterpret_cast<int16_t*>(Flipped(call_.workspace));
    pool.ParallelFor(threads, [&](int thread) {
      const int64_t begin = x_count_ * thread / threads;
      Quantise(Flipped(call_.x) + begin, x_count_ * (thread + 1) / threads - begin,
               *Flipped(call_.x_max), range_, steps + begin);
    });

    const int64_t tiles = CeilDiv(pixels_, kTilePixels);
    const int64_t blocks = CeilDiv(outputs_, kTileChannels);
    const int64_t units = call_.out_shape[0] * call_.groups * tiles * blocks;
    std::atomic<uint32_t> largest = 0;
    pool.ParallelFor(threads, [&](int thread) {
      int16_t* const panel = steps + steps_size() + thread * panel_size();
      const int64_t begin = units * thread / threads;
      uint32_t own = 0;
      for (int64_t unit = begin; unit < units * (thread + 1) / threads; ++unit) {
        const Tile tile{unit / blocks / tiles, unit / blocks % tiles * kTilePixels};
        if (unit == begin || unit % blocks == 0) FillPanel(steps, tile, panel);
        own = std::max(own, RunBlock(panel, tile, unit % blocks * kTileChannels));
      }
      for (uint32_t seen = 0; seen < own && !largest.compare_exchange_weak(seen, own);) continue;
    });
    *Flipped(call_.out_max) = std::bit_cast<float>(largest.load());
  }

 private:
  struct Tile {
    // Counts the groups of every image.
    int64_t group;
    int64_t first_pixel;
  };

  int64_t steps_size() const { return RoundUp(x_count_, 128); }
  int64_t panel_size() const { return RoundUp(depth_, 2) * kTilePixels; }

  void FillPanel(const int16_t* steps, const Tile& tile, int16_t* panel) const {
    const auto [batch, channels, height, width] = call_.x_shape;
    const int64_t taps = depth_ / inputs_;
    const int64_t channel_stride = channels_are_adjacent_ ? 1 : height * width;
    const int64_t pixel_stride = channels_are_adjacent_ ? channels : 1;
    const int16_t* const image = steps + tile.group * inputs_ * height * width;
    std::fill_n(panel, panel_size(), 0);
    for (int64_t pixel = 0; pixel < std::min(kTilePixels, pixels_ - tile.first_pixel); ++pixel) {
      const int64_t position = tile.first_pixel + pixel;
      const int64_t top = position / call_.out_shape[3] * call_.stride[0] - call_.pad_before[0];
      const int64_t left = position % call_.out_shape[3] * call_.stride[1] - call_.pad_before[1];
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int64_t row = top + tap / call_.size[1] * call_.dilation[0];
        const int64_t column = left + tap % call_.size[1] * call_.dilation[1];
        if (row < 0 || row >= height || column < 0 || column >= width) continue;
        const int16_t* const from = image + (row * width + column) * pixel_stride;
        for (int64_t channel = 0; channel < inputs_; ++channel) {
          panel[PanelIndex(channel * taps + tap, pixel)] = from[channel * channel_stride];
        }
      }
    }
  }

  // NaN unless the max is finite.
  double StepOf(const float* max) const {
    return std::isfinite(*Flipped(max)) ? *Flipped(max) / range_ : NAN;
  }

  // Returns the `LargestBits` of what it writes.
  uint32_t RunBlock(const int16_t* panel, const Tile& tile, int64_t first_output) const {
    const int64_t count = std::min(kTilePixels, pixels_ - tile.first_pixel);
    const int64_t channels = std::min(kTileChannels, outputs_ - first_output);
    const int64_t first_channel = tile.group % call_.groups * outputs_ + first_output;
    int64_t sums[kTileChannels][kTilePixels];
    MultiplyTile(panel, Flipped(call_.weight) + first_channel * depth_ * (call_.bits / 8),
                 call_.bits, depth_, channels, sums);

    uint32_t largest = 0;
    for (int64_t index = 0; index < channels; ++index) {
      const int64_t channel = first_channel + index;
      const int64_t stride = channels_are_adjacent_ ? outputs_ : 1;
      const int64_t offset =
          tile.first_pixel * stride +
          (tile.group * outputs_ + first_output + index) * (channels_are_adjacent_ ? 1 : pixels_);
      const double step =
          StepOf(call_.x_max) * StepOf(call_.weight_max + (call_.has_channel_maxes ? channel : 0));
      const double bias = call_.bias ? Flipped(call_.bias)[channel] : 0;
      int16_t branch[kTilePixels] = {};
      const double branch_step = call_.branch ? StepOf(call_.branch_max) : 0;
      if (call_.branch) {
        Quantise(Flipped(call_.branch) + offset, count, *Flipped(call_.branch_max), range_, branch);
      }
      float values[kTilePixels];
      for (int64_t pixel = 0; pixel < count; ++pixel) {
        values[pixel] = static_cast<float>(static_cast<double>(sums[index][pixel]) * step + bias +
                                           branch[pixel] * branch_step);
      }
      Activate(call_.activation, call_.slope, std::span(values, count));
      largest = std::max(largest, LargestBits(values, count));
      float* const out = Flipped(call_.out) + offset;
      for (int64_t pixel = 0; pixel < count; ++pixel) out[pixel * stride] = values[pixel];
    }
    return largest;
  }

  Conv2dCall call_;
  int64_t pixels_;
  // The channels of one group.
  int64_t inputs_;
  int64_t outputs_;
  int64_t depth_;
  int64_t x_count_;
  bool channels_are_adjacent_;
  double range_;
};

class Simulator : public Device {
 public:
  std::shared_ptr<std::byte> Allocate(int64_t bytes) override {
    const runtime::DeviceMemory memory = runtime::HostDevice()->Allocate(bytes);
    return {memory, Flipped(memory.get())};
  }

  void Copy(Direction direction, std::byte* to, const std::byte* from, int64_t bytes) override {
    if (bytes == 0) return;
    std::memcpy(direction == kToHost ? to : Flipped(to),
                direction == kToDevice ? from : Flipped(from), bytes);
    if (direction != kWithinDevice) transferred_bytes_ += bytes;
  }

  void FindMax(const float* x, int64_t count, float* max) override {
    *Flipped(max) = std::bit_cast<float>(LargestBits(Flipped(x), count));
    ++scans_;
    scanned_bytes_ += count * static_cast<int64_t>(sizeof *x);
  }

  void Fc(const FcCall& call, runtime::ThreadPool& host) override {
    Product::Of(call).Run(host);
    ++maxes_used_;
  }

  void Conv2d(const Conv2dCall& call, runtime::ThreadPool& host) override {
    Product(call).Run(host);
    maxes_used_ += call.branch ? 2 : 1;
  }

  int64_t WorkspaceBytes(const FcCall& call, int host_threads) const override {
    return Product::Of(call).WorkspaceBytes(host_threads);
  }
  int64_t WorkspaceBytes(const Conv2dCall& call, int host_threads) const override {
    return Product(call).WorkspaceBytes(host_threads);
  }

  std::map<std::string, int64_t> Counters() const override {
    // Without linking, each max that is used takes one scan.
    return {{"scans", scans_},
            {"scans_saved", maxes_used_ - scans_},
            {"scanned_bytes", scanned_bytes_},
            {"transferred_bytes", transferred_bytes_}};
  }

 private:
  std::atomic<int64_t> scans_ = 0;
  std::atomic<int64_t> maxes_used_ = 0;
  std::atomic<int64_t> scanned_bytes_ = 0;
  std::atomic<int64_t> transferred_bytes_ = 0;
};

const bool kRegistered = RegisterTarget("xpu", std::make_shared<Simulator>());

}  // namespace
}  // namespace frit::xpu
