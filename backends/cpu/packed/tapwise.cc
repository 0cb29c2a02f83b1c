#include "frit/backends/cpu/packed/tapwise.h"

#include <algorithm>

#include "frit/backends/cpu/packed/weights.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/views.h"

namespace frit::cpu::packed {
namespace {

using runtime::Launch;

// A batch of NHWC images.
struct Images {
  explicit Images(const Shape& shape) : pixels(shape[1] * shape[2]), channels(shape[3]) {}
  int64_t stride() const { return pixels * channels; }

  int64_t pixels;
  int64_t channels;
};

// A pixel of the convolution's operand, and the one of its result that a tap takes it to.
struct Link {
  int64_t from;
  int64_t to;
};

std::vector<std::vector<Link>> LinksOfEachTap(const Conv2dView& layer) {
  const Shape& x = layer.x.shape();
  const Shape& y = layer.y.shape();
  const int64_t width = layer.weight.size(3);
  const auto source = [&](int axis, int64_t position, int64_t tap) {
    return position * layer.window.stride[axis] + tap * layer.window.dilation[axis] -
           layer.window.pad_before[axis];
  };
  std::vector<std::vector<Link>> links(layer.weight.size(2) * width);
  for (int64_t tap = 0; tap < std::ssize(links); ++tap) {
    for (int64_t to = 0; to < y[1] * y[2]; ++to) {
      const int64_t row = source(0, to / y[2], tap / width);
      const int64_t column = source(1, to % y[2], tap % width);
      if (row >= 0 && row < x[1] && column >= 0 && column < x[2])
        links[tap].push_back({row * x[2] + column, to});
    }
  }
  return links;
}

std::byte* Bytes(float* floats) { return reinterpret_cast<std::byte*>(floats); }
float* Floats(std::byte* bytes) { return reinterpret_cast<float*>(bytes); }

// The forward convolution, or with the links reversed the gradient of its image. Each task takes
// panels of the result's channels.
class ImageKernel : public runtime::Kernel {
 public:
  ImageKernel(const Conv2dView& layer, const Routines& routines, int threads)
      : routines_(routines),
        links_(LinksOfEachTap(layer)),
        batch_(layer.x.size(0)),
        from_(layer.x.shape()),
        to_(layer.y.shape()),
        from_stride_(std::ssize(links_)),
        to_stride_(from_.channels * from_stride_) {
    if ((layer.direction == Conv2dView::kBackwardData)) {
      std::swap(from_, to_);
      std::swap(from_stride_, to_stride_);
      for (std::vector<Link>& of_tap : links_) {
        for (Link& link : of_tap) std::swap(link.from, link.to);
      }
    }
    panels_ = CeilDiv(to_.channels, routines.panel_width);
    tasks_ = static_cast<int>(std::min<int64_t>(threads, panels_));
  }

  int64_t scratch_bytes() const override { return tasks_ * task_floats() * 4; }

  void Run(const Launch& launch) const override {
    launch.pool.ParallelFor(tasks_, [&](int task) {
      for (int64_t panel = panels_ * task / tasks_; panel < panels_ * (task + 1) / tasks_; ++panel)
        RunPanel(launch, panel * routines_.panel_width,
                 Floats(launch.scratch) + task * task_floats());
    });
  }

 private:
  int64_t task_floats() const {
    return (routines_.depth_block + to_.pixels * batch_) * routines_.panel_width;
  }

  void RunPanel(const Launch& launch, int64_t first, float* panel) const {
    const int64_t width = routines_.panel_width;
    const int64_t columns = std::min(width, to_.channels - first);
    float* const sums = panel + routines_.depth_block * width;
    std::fill_n(sums, to_.pixels * batch_ * width, 0.f);
    for (int64_t start = 0; start < from_.channels; start += routines_.depth_block) {
      const int64_t depth = std::min(routines_.depth_block, from_.channels - start);
      for (int64_t tap = 0; tap < std::ssize(links_); ++tap) {
        if (links_[tap].empty()) continue;
        const MatrixBytes weights{launch.buffers[1] + tap * 4, 4, from_stride_, to_stride_};
        PackPanel(weights.From(start, first), depth, columns, width, Bytes(panel), routines_);
        for (const Link& link : links_[tap]) {
          const float* pixel = Floats(launch.buffers[0]) + link.from * from_.channels;
          routines_.multiply({.x = {pixel + start, from_.stride(), 1},
                              .panel = Bytes(panel),
                              .rows = batch_,
                              .columns = columns,
                              .depth = depth,
                              .sums = sums + link.to * batch_ * width,
                              .accumulate = true});
        }
      }
    }
    for (int64_t image = 0; image < batch_; ++image) {
      for (int64_t pixel = 0; pixel < to_.pixels; ++pixel) {
        std::copy_n(
            sums + (pixel * batch_ + image) * width, columns,
            Floats(launch.buffers[2]) + image * to_.stride() + pixel * to_.channels + first);
      }
    }
  }

  const Routines& routines_;
  std::vector<std::vector<Link>> links_;
  int64_t batch_;
  Images from_;
  Images to_;
  // In the weight, along the channels of each.
  int64_t from_stride_;
  int64_t to_stride_;
  int64_t panels_;
  int tasks_;
};

// The weight's gradient, whose sums run over the batch. Each task takes panels of input channels.
class FilterKernel : public runtime::Kernel {
 public:
  FilterKernel(const Conv2dView& layer, const Routines& routines, int threads)
      : routines_(routines),
        links_(LinksOfEachTap(layer)),
        batch_(layer.x.size(0)),
        x_(layer.x.shape()),
        y_(layer.y.shape()),
        panels_(CeilDiv(x_.channels, routines.panel_width)),
        tasks_(static_cast<int>(std::min<int64_t>(threads, panels_))) {}

  int64_t scratch_bytes() const override {
    return (tasks_ * task_floats() + batch_ * y_.stride()) * 4;
  }

  void Run(const Launch& launch) const override {
    // The gradient with the batch last. In place, its images would share a few cache sets.
    float* const grad = Floats(launch.scratch) + tasks_ * task_floats();
    launch.pool.ParallelFor(tasks_, [&](int task) {
      const int64_t start = y_.stride() * task / tasks_;
      PackPanel(MatrixBytes{launch.buffers[0], 4, 1, y_.stride()}.From(start, 0),
                y_.stride() * (task + 1) / tasks_ - start, batch_, batch_,
                Bytes(grad + start * batch_), routines_);
    });
    launch.pool.ParallelFor(tasks_, [&](int task) {
      float* const scratch = Floats(launch.scratch) + task * task_floats();
      // The taps that meet no pixel keep these zeros.
      std::fill_n(scratch, std::ssize(links_) * tap_floats(), 0.f);
      for (int64_t panel = panels_ * task / tasks_; panel < panels_ * (task + 1) / tasks_; ++panel)
        RunPanel(launch, grad, panel * routines_.panel_width, scratch);
    });
  }

 private:
  static constexpr int64_t kBlockRows = 36;

  int64_t tap_floats() const { return kBlockRows * routines_.panel_width; }
  int64_t task_floats() const {
    return std::ssize(links_) * tap_floats() + x_.pixels * batch_ * routines_.panel_width;
  }

  void RunPanel(const Launch& launch, const float* grad, int64_t first, float* sums) const {
    const int64_t width = routines_.panel_width;
    const int64_t columns = std::min(width, x_.channels - first);
    const int64_t taps = std::ssize(links_);
    float* const panels = sums + taps * tap_floats();
    const MatrixBytes images{launch.buffers[1], 4, x_.stride(), 1};
    for (int64_t pixel = 0; pixel < x_.pixels; ++pixel) {
      PackPanel(images.From(0, pixel * x_.channels + first), batch_, columns, width,
                Bytes(panels + pixel * batch_ * width), routines_);
    }
    for (int64_t start = 0; start < y_.channels; start += kBlockRows) {
      const int64_t rows = std::min(kBlockRows, y_.channels - start);
      const auto result = [&](int64_t row) {
        return launch.buffers[2] + ((start + row) * x_.channels + first) * taps * 4;
      };
      // The rows lie too far apart for the processor to fetch ahead.
      for (int64_t row = 0; row < rows; ++row) {
        for (int64_t byte = 0; byte < columns * taps * 4; byte += 64)
          __builtin_prefetch(result(row) + byte);
      }
      for (int64_t tap = 0; tap < taps; ++tap) {
        for (const Link& link : links_[tap]) {
          routines_.multiply({.x = {grad + (link.to * y_.channels + start) * batch_, batch_, 1},
                              .panel = Bytes(panels + link.from * batch_ * width),
                              .rows = rows,
                              .columns = columns,
                              .depth = batch_,
                              .sums = sums + tap * tap_floats(),
                              .accumulate = &link != links_[tap].data()});
        }
      }
      for (int64_t row = 0; row < rows; ++row) {
        PackPanel({Bytes(sums + row * width), 4, 1, tap_floats()}, columns, taps, taps, result(row),
                  routines_);
      }
    }
  }

  const Routines& routines_;
  std::vector<std::vector<Link>> links_;
  int64_t batch_;
  Images x_;
  Images y_;
  int64_t panels_;
  int tasks_;
};

}  // namespace

bool SuitsTapwise(const Op& op) {
  // Past this size, little of a window falls on padding.
  constexpr int64_t kMostPixels = 16;
  // These fill a few register tiles. Past the largest batch the images no longer stay in cache.
  constexpr int64_t kLeastBatch = 12;
  constexpr int64_t kLargestBatch = 512;
  constexpr int64_t kLeastChannels = 32;
  const Conv2dView layer = Conv2dOf(op);
  const int64_t pixels = Images(layer.y.shape()).pixels;
  return HasRoutines() && op.num_operands() == 2 && op.result().dtype() == DType::kF32 &&
         layer.groups == 1 && layer.window.channels_last && ConstantOf(layer.weight) == nullptr &&
         pixels > 0 && pixels <= kMostPixels && layer.x.num_elements() > 0 &&
         Images(layer.x.shape()).pixels <= 4 * kMostPixels && layer.x.size(0) >= kLeastBatch &&
         layer.x.size(0) <= kLargestBatch &&
         std::min(layer.x.size(3), layer.y.size(3)) >= kLeastChannels;
}

hlir::BuiltKernel BuildTapwise(const Op& op, const Routines& routines, int threads) {
  Require(SuitsTapwise(op), "takes only a batch of tiny NHWC f32 images, in one group");
  const Conv2dView layer = Conv2dOf(op);
  hlir::BuiltKernel built{.reads = op.operands(), .writes = op.results()};
  if (layer.direction == Conv2dView::kBackwardFilter) {
    built.kernel = std::make_shared<FilterKernel>(layer, routines, threads);
  } else {
    built.kernel = std::make_shared<ImageKernel>(layer, routines, threads);
  }
  return built;
}

}  // namespace frit::cpu::packed
