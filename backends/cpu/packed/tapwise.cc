#include "frit/backends/cpu/packed/tapwise.h"

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "frit/backends/cpu/packed/pack_panel.h"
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

// For one tap: a pixel of the convolution's operand, and the pixel of the result that it adds to.
struct Link {
  int64_t from;
  int64_t to;
};

// A tap's links are in ascending order of both `from` and `to`.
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

// Nothing unless exactly one tap meets the image, as with a 1x1 window or a 1x1 image.
std::optional<int64_t> OnlyTapWithLinks(const std::vector<std::vector<Link>>& links) {
  const auto has_links = [](const std::vector<Link>& of_tap) { return !of_tap.empty(); };
  if (std::ranges::count_if(links, has_links) != 1) return std::nullopt;
  return std::ranges::find_if(links, has_links) - links.begin();
}

std::byte* Bytes(float* floats) { return reinterpret_cast<std::byte*>(floats); }
float* Floats(std::byte* bytes) { return reinterpret_cast<float*>(bytes); }

// Divides a kernel's work among threads. Each task takes whole panels if there are enough of them,
// and otherwise one panel's share of `pieces` independent pieces.
class Tasks {
 public:
  Tasks() = default;
  Tasks(int64_t panels, int64_t pieces, int threads)
      : panels_(panels),
        pieces_(pieces),
        shares_(std::clamp<int64_t>(threads / panels, 1, pieces)),
        count_(static_cast<int>(std::min<int64_t>(threads, panels * shares_))) {}

  int count() const { return count_; }
  int64_t most_pieces() const { return CeilDiv(pieces_, shares_); }

  // Calls visit(panel, first_piece, end_piece).
  template <typename Visit>
  void ForEachPanel(int task, Visit visit) const {
    const int64_t units = panels_ * shares_;
    for (int64_t unit = units * task / count_; unit < units * (task + 1) / count_; ++unit) {
      const int64_t share = unit % shares_;
      visit(unit / shares_, pieces_ * share / shares_, pieces_ * (share + 1) / shares_);
    }
  }

 private:
  int64_t panels_ = 0;
  int64_t pieces_ = 0;
  int64_t shares_ = 1;
  int count_ = 0;
};

// The forward convolution, or with the links reversed the gradient of its image. The panels run
// along the result's channels, and the pieces are its pixels.
class ImageKernel : public runtime::Kernel {
 public:
  ImageKernel(const Conv2dView& layer, const Routines& routines, int threads)
      : routines_(routines),
        links_(LinksOfEachTap(layer)),
        batch_(layer.x.size(0)),
        from_(layer.x.shape()),
        to_(layer.y.shape()),
        is_reversed_(layer.direction == Conv2dView::kBackwardData),
        depth_block_(taps() == 1 ? routines.depth_block
                                 : CeilDiv(3 * routines.depth_block, taps())) {
    if (is_reversed_) {
      std::swap(from_, to_);
      for (std::vector<Link>& of_tap : links_) {
        for (Link& link : of_tap) std::swap(link.from, link.to);
      }
    }
    tasks_ = Tasks(CeilDiv(to_.channels, routines.panel_width), to_.pixels, threads);
  }

  int64_t scratch_bytes() const override { return tasks_.count() * task_floats() * 4; }

  void Run(const Launch& launch) const override {
    launch.pool.ParallelFor(tasks_.count(), [&](int task) {
      tasks_.ForEachPanel(task, [&](int64_t panel, int64_t first_pixel, int64_t end_pixel) {
        RunPanel(launch, panel * routines_.panel_width, first_pixel, end_pixel,
                 Floats(launch.scratch) + task * task_floats());
      });
    });
  }

 private:
  int64_t taps() const { return std::ssize(links_); }
  int64_t panel_rows() const { return depth_block_ * taps() + routines_.lanes; }
  int64_t task_floats() const {
    return (panel_rows() + tasks_.most_pieces() * batch_) * routines_.panel_width;
  }

  // Each channel of `from_` gets a row for each tap. That goes by whole vectors, where picking out
  // one tap would go element by element.
  void PackTaps(const std::byte* weight, int64_t start, int64_t depth, int64_t first,
                int64_t columns, float* panel) const {
    const int64_t width = routines_.panel_width;
    if (!is_reversed_) {
      const MatrixBytes filters{weight, 4, 1, from_.channels * taps()};
      return PackPanel(filters.From(start * taps(), first), depth * taps(), columns, width,
                       Bytes(panel), routines_);
    }
    if (taps() == 1) {
      return PackPanel(MatrixBytes{weight, 4, to_.channels, 1}.From(start, first), depth, columns,
                       width, Bytes(panel), routines_);
    }
    for (int64_t row = 0; row < depth; ++row) {
      // The spare rows are overwritten by the next channel's. After the last there is nothing to
      // read.
      const bool has_more =
          (from_.channels - 1 - start - row) * to_.channels * taps() >= routines_.lanes;
      const MatrixBytes filters{weight + ((start + row) * to_.channels + first) * taps() * 4, 4, 1,
                                taps()};
      PackPanel(filters, has_more ? RoundUp(taps(), routines_.lanes) : taps(), columns, width,
                Bytes(panel + row * taps() * width), routines_);
    }
  }

  void RunPanel(const Launch& launch, int64_t first, int64_t first_pixel, int64_t end_pixel,
                float* panel) const {
    const int64_t width = routines_.panel_width;
    const int64_t columns = std::min(width, to_.channels - first);
    float* const sums = panel + panel_rows() * width;
    std::fill_n(sums, (end_pixel - first_pixel) * batch_ * width, 0.f);
    for (int64_t start = 0; start < from_.channels; start += depth_block_) {
      const int64_t depth = std::min(depth_block_, from_.channels - start);
      PackTaps(launch.buffers[1], start, depth, first, columns, panel);
      for (int64_t tap = 0; tap < taps(); ++tap) {
        const auto link_to = [&](int64_t pixel) {
          return std::ranges::lower_bound(links_[tap], pixel, {}, &Link::to);
        };
        const std::span links(link_to(first_pixel), link_to(end_pixel));
        for (const Link& link : links) {
          const float* pixel = Floats(launch.buffers[0]) + link.from * from_.channels;
          routines_.multiply({.x = {pixel + start, from_.stride(), 1},
                              .panel = Bytes(panel + tap * width),
                              .panel_stride = taps() * width,
                              .rows = batch_,
                              .columns = columns,
                              .depth = depth,
                              .sums = sums + (link.to - first_pixel) * batch_ * width,
                              .accumulate = true});
        }
      }
    }
    for (int64_t image = 0; image < batch_; ++image) {
      for (int64_t pixel = first_pixel; pixel < end_pixel; ++pixel) {
        std::copy_n(
            sums + ((pixel - first_pixel) * batch_ + image) * width, columns,
            Floats(launch.buffers[2]) + image * to_.stride() + pixel * to_.channels + first);
      }
    }
  }

  const Routines& routines_;
  std::vector<std::vector<Link>> links_;
  int64_t batch_;
  Images from_;
  Images to_;
  bool is_reversed_;
  // Of the channels of `from_`.
  int64_t depth_block_;
  Tasks tasks_;
};

// The weight's gradient, whose sums run over the batch. The panels run along the input
// channels, and the pieces are blocks of output channels.
class FilterKernel : public runtime::Kernel {
 public:
  FilterKernel(const Conv2dView& layer, const Routines& routines, int threads)
      : routines_(routines),
        links_(LinksOfEachTap(layer)),
        only_tap_(OnlyTapWithLinks(links_)),
        batch_(layer.x.size(0)),
        x_(layer.x.shape()),
        y_(layer.y.shape()),
        tasks_(CeilDiv(x_.channels, routines.panel_width), CeilDiv(y_.channels, kBlockRows),
               threads) {}

  int64_t scratch_bytes() const override {
    return (tasks_.count() * task_floats() + batch_ * y_.stride()) * 4;
  }

  void Run(const Launch& launch) const override {
    // Copies the gradient so that the batch is its last axis. Read in place, one channel of all the
    // images would fall into the same few cache sets.
    float* const grad = Floats(launch.scratch) + tasks_.count() * task_floats();
    launch.pool.ParallelFor(tasks_.count(), [&](int task) {
      const int64_t start = y_.stride() * task / tasks_.count();
      PackPanel(MatrixBytes{launch.buffers[0], 4, 1, y_.stride()}.From(start, 0),
                y_.stride() * (task + 1) / tasks_.count() - start, batch_, batch_,
                Bytes(grad + start * batch_), routines_);
    });
    launch.pool.ParallelFor(tasks_.count(), [&](int task) {
      float* const scratch = Floats(launch.scratch) + task * task_floats();
      // The taps that meet no pixel keep these zeros.
      std::fill_n(scratch, std::ssize(links_) * tap_floats(), 0.f);
      tasks_.ForEachPanel(task, [&](int64_t panel, int64_t first_block, int64_t end_block) {
        RunPanel(launch, grad, panel * routines_.panel_width, first_block, end_block, scratch);
      });
    });
  }

 private:
  static constexpr int64_t kBlockRows = 36;

  int64_t tap_floats() const { return kBlockRows * routines_.panel_width; }
  int64_t task_floats() const {
    return std::ssize(links_) * tap_floats() + x_.pixels * batch_ * routines_.panel_width;
  }

  void RunPanel(const Launch& launch, const float* grad, int64_t first, int64_t first_block,
                int64_t end_block, float* sums) const {
    const int64_t width = routines_.panel_width;
    const int64_t columns = std::min(width, x_.channels - first);
    const int64_t taps = std::ssize(links_);
    float* const panels = sums + taps * tap_floats();
    const MatrixBytes images{launch.buffers[1], 4, x_.stride(), 1};
    for (int64_t pixel = 0; pixel < x_.pixels; ++pixel) {
      PackPanel(images.From(0, pixel * x_.channels + first), batch_, columns, width,
                Bytes(panels + pixel * batch_ * width), routines_);
    }
    for (int64_t block = first_block; block < end_block; ++block) {
      const int64_t start = block * kBlockRows;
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
      for (int64_t row = 0; row < rows; ++row) WriteRow(sums + row * width, columns, result(row));
    }
  }

  // Writes one output channel's sums in the weight's layout, which has the taps as its last axis.
  void WriteRow(float* sums, int64_t columns, std::byte* result) const {
    const int64_t taps = std::ssize(links_);
    if (!only_tap_) {
      return PackPanel({Bytes(sums), 4, 1, tap_floats()}, columns, taps, taps, result, routines_);
    }
    // A transpose would spend nearly all its time on zeros.
    if (taps > 1) std::fill_n(Floats(result), columns * taps, 0.f);
    for (int64_t column = 0; column < columns; ++column) {
      Floats(result)[column * taps + *only_tap_] = sums[*only_tap_ * tap_floats() + column];
    }
  }

  const Routines& routines_;
  std::vector<std::vector<Link>> links_;
  std::optional<int64_t> only_tap_;
  int64_t batch_;
  Images x_;
  Images y_;
  Tasks tasks_;
};

}  // namespace

bool CanConvolveTapwise(const Op& op) {
  if (op.def().name() != kConv2d && !op.Has(kIsConvolutionGradient)) return false;
  const Conv2dView layer = Conv2dOf(op);
  return HasRoutines() && op.result().dtype() == DType::kF32 && layer.groups == 1 &&
         layer.window.channels_last && !layer.x.is_empty() && !layer.y.is_empty();
}

hlir::BuiltKernel BuildTapwise(const Op& op, const Routines& routines, int threads) {
  Require(CanConvolveTapwise(op), "takes only NHWC f32 images in one group, with no epilogue");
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
