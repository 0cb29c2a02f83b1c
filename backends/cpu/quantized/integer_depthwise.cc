#include "frit/backends/cpu/quantized/integer_depthwise.h"

#include <algorithm>
#include <memory>

#include "frit/backends/cpu/constant_weights.h"
#include "frit/backends/cpu/packed/partition.h"
#include "frit/backends/cpu/quantized/integer_operands.h"
#include "frit/ir/process/interruption.h"
#include "frit/runtime/machine.h"

namespace frit::cpu::quantized {
namespace {

// A unit of work is one panel of channels, in a band of one image's rows.
class IntegerDepthwiseKernel : public runtime::Kernel {
 public:
  IntegerDepthwiseKernel(const IntegerLayer& layer, Value result, const Routines& routines,
                         const hlir::BuildOptions& options, hlir::BuiltKernel& built)
      : routines_(routines), width_(routines.floats->panel_width), operands_(layer, result, built) {
    const auto& [down, across, channels, group_channels, num_elements] = operands_.patches();
    const int64_t taps = down.taps * across.taps;
    const hlir::Packing packing{
        .bytes = channels * taps,
        .axes = {{channels, taps, {{channels, 1}}}, {taps, 1, {{taps, channels}}}}};
    built.constants = {
        PackOnce(layer.weight, packing, options, [&](const Tensor& from, std::byte* to) {
          for (int64_t index = 0; index < from.num_elements(); ++index) {
            to[index % taps * channels + index / taps] = from.data()[index];
          }
        })};
    const auto reach = [](const packed::Slide& slide, int64_t results) {
      return (results - 1) * slide.stride + (slide.taps - 1) * slide.dilation + 1;
    };
    const auto band_bytes = [&](int64_t rows) {
      const int64_t pixels = reach(down, rows) * reach(across, across.result);
      return ((pixels + taps) * kStripColumns + rows * across.result * width_) * 4;
    };
    // A band should stay in the L1 cache, but each one widens the rows that it shares with the
    // next.
    constexpr int64_t kLeastRows = 4;
    int64_t rows = kLeastRows;
    while (rows < down.result && band_bytes(rows + 1) <= options.machine->caches.l1) ++rows;
    bands_ = CeilDiv(down.result, rows);
    panels_ = CeilDiv(channels, width_);
    units_ = result.size(0) * bands_ * panels_;
    const int workers =
        packed::WorkersFor(1.0 * result.num_elements() * taps, options.pool->num_threads());
    workers_ = static_cast<int>(std::min<int64_t>(workers, units_));
    worker_bytes_ = RoundUp(band_bytes(CeilDiv(down.result, bands_)), 256);
  }

  int64_t scratch_bytes() const override { return workers_ * worker_bytes_; }

  void Run(const runtime::Launch& launch) const override {
    launch.pool.ParallelFor(workers_, [&](int worker) {
      const int64_t end = units_ * (worker + 1) / workers_;
      for (int64_t unit = units_ * worker / workers_; unit < end && !IsInterrupted(); ++unit) {
        RunUnit(unit, launch.buffers,
                reinterpret_cast<float*>(launch.scratch + worker * worker_bytes_));
      }
    });
  }

 private:
  void RunUnit(int64_t unit, std::byte* const* buffers, float* scratch) const {
    const int64_t height = operands_.patches().down.result;
    const int64_t band = unit / panels_ % bands_;
    const int64_t image = unit / panels_ / bands_;
    const int64_t first_row = height * band / bands_;
    const int64_t channel = unit % panels_ * width_;
    const int64_t first_pixel = (image * height + first_row) * operands_.patches().across.result;
    routines_.convolve_depthwise(
        operands_.ImagesIn(buffers),
        {.image = image,
         .first_row = first_row,
         .rows = height * (band + 1) / bands_ - first_row,
         .first_channel = channel,
         .weights = reinterpret_cast<const int8_t*>(operands_.WeightIn(buffers)),
         .scratch = scratch},
        operands_.EpilogueIn(buffers, first_pixel, channel));
  }

  const Routines& routines_;
  const int64_t width_;
  const IntegerOperands operands_;
  int64_t panels_;
  int64_t bands_;
  int64_t units_;
  int workers_;
  int64_t worker_bytes_;
};

}  // namespace

bool IsDepthwise(const IntegerLayer& layer) {
  constexpr int64_t kMostTaps = (1 << 24) / (255 * 255);
  return layer.is_convolution() && layer.weight.size(3) == 1 &&
         layer.weight.size(0) == layer.groups && layer.groups > 1 &&
         layer.weight.size(1) * layer.weight.size(2) <= kMostTaps;
}

hlir::BuiltKernel BuildDepthwise(const IntegerLayer& layer, Value result, const Routines& routines,
                                 const hlir::BuildOptions& options) {
  hlir::BuiltKernel built;
  built.kernel = std::make_shared<IntegerDepthwiseKernel>(layer, result, routines, options, built);
  return built;
}

}  // namespace frit::cpu::quantized
