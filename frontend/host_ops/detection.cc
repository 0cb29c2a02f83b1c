// Non-maximum suppression, and pooling over regions of an image.

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <utility>

#include "frit/frontend/host_ops/families.h"

namespace frit::frontend {
namespace {

using primitives::Joined;

SymbolicTypes InferSuppression(const Op& op) {
  const Value boxes = op.operand(0);
  const SymbolicType mask{DType::kBool, Joined(LeadingSizes(boxes, 2), {boxes.dim(-2)})};
  RequireType("the boxes", boxes, {RequireF32OrF64(boxes), Joined(mask.shape, {4})});
  RequireType("the candidates", op.operand(1), mask);
  RequireType("the threshold", op.operand(2), {DType::kF64, {}});
  RequireType("'most'", op.operand(3), {DType::kI64, {}});
  return {mask};
}

// The kept boxes whose left edges lie in one vertical strip.
template <typename T>
class Strip {
 public:
  void Add(const T* box) {
    for (int edge = 0; edge < 4; ++edge) edges_[edge].push_back(box[edge]);
    areas_.push_back(AreaOf(box));
  }

  bool Overlaps(const T* box, T threshold) const {
    constexpr size_t kBlock = 32;
    const T left = box[0], top = box[1], right = box[2], bottom = box[3], area = AreaOf(box);
    for (size_t start = 0; start < areas_.size(); start += kBlock) {
      const size_t end = std::min(start + kBlock, areas_.size());
      int overlaps = 0;
      for (size_t k = start; k < end; ++k) {
        const T width = Larger(Smaller(edges_[2][k], right) - Larger(edges_[0][k], left), 0);
        const T height = Larger(Smaller(edges_[3][k], bottom) - Larger(edges_[1][k], top), 0);
        const T shared = width * height;
        overlaps |= shared / (areas_[k] + area - shared) > threshold ? 1 : 0;
      }
      if (overlaps != 0) return true;
    }
    return false;
  }

 private:
  static T AreaOf(const T* box) { return (box[2] - box[0]) * (box[3] - box[1]); }
  // By value, so that the loop is vectorised.
  static T Larger(T a, T b) { return a > b ? a : b; }
  static T Smaller(T a, T b) { return a < b ? a : b; }

  std::vector<T> edges_[4];
  std::vector<T> areas_;
};

// Strips are wider than any box, so a box can overlap only those of its own strip and the two
// beside it. That matters where a detector has moved each class's boxes apart from the others'.
template <typename T>
void Suppress(const T* boxes, const bool* candidates, int64_t count, double threshold, int64_t most,
              bool* kept) {
  double least = std::numeric_limits<double>::infinity();
  double span = 0;
  double widest = 0;
  bool is_finite = true;
  for (int64_t k = 0; k < count; ++k) {
    least = std::min<double>(least, boxes[4 * k]);
    widest = std::max(widest, double{boxes[4 * k + 2]} - boxes[4 * k]);
    is_finite = is_finite && std::isfinite(boxes[4 * k + 2] - boxes[4 * k]);
  }
  for (int64_t k = 0; k < count; ++k) span = std::max(span, boxes[4 * k] - least);
  const double width = 1.001 * std::max(widest, span / static_cast<double>(count));
  const bool has_strips = is_finite && threshold >= 0 && width > 0 && std::isfinite(width);
  std::vector<Strip<T>> strips(3 + (has_strips ? static_cast<size_t>(span / width) : 0));

  // A ratio is above the threshold just if it is above this.
  T limit = static_cast<T>(threshold);
  if (limit > threshold) limit = std::nextafter(limit, -std::numeric_limits<T>::infinity());
  for (int64_t k = 0; k < count; ++k) {
    const T* box = boxes + 4 * k;
    Strip<T>* own = &strips[1 + (has_strips ? static_cast<size_t>((box[0] - least) / width) : 0)];
    kept[k] = most > 0 && candidates[k] && !own->Overlaps(box, limit) &&
              !own[-1].Overlaps(box, limit) && !own[1].Overlaps(box, limit);
    if (!kept[k]) continue;
    own->Add(box);
    --most;
  }
}

template <typename T>
HostWork PlanSuppressionOf(const Op& op) {
  const int64_t count = op.operand(0).size(-2);
  return {NumLeading(op.operand(0), 2), 64 * count,
          [count](HostBuffers buffers, int64_t first, int64_t end) {
            for (int64_t set = first; set < end; ++set) {
              Suppress(As<T>(buffers[0]) + set * count * 4, As<bool>(buffers[1]) + set * count,
                       count, *As<double>(buffers[2]), *As<int64_t>(buffers[3]),
                       As<bool>(buffers[4]) + set * count);
            }
          }};
}

HostWork PlanSuppression(const Op& op) {
  return op.operand(0).dtype() == DType::kF32 ? PlanSuppressionOf<float>(op)
                                              : PlanSuppressionOf<double>(op);
}

bool IsGradient(const Op& op) { return op.def().name() == kRoiAlignGradient; }

SymbolicTypes InferRoiAlign(const Op& op) {
  const Value x = op.operand(0);
  const Sizes image = IsGradient(op) ? op["shape"].sizes() : x.sizes();
  const Ints& size = op["size"].ints();
  Require(image.size() == 4 && op.operand(2).rank() == 1, "needs an image of four axes, not ", x);
  Require(size.size() == 2 && std::min(size[0], size[1]) > 0, "'size' needs two positive entries");
  Require(op["samples"].integer() <= 1 << 10, "takes at most 1024 samples along an axis");
  const Size count = op.operand(2).dim(0);
  RequireType("the boxes", op.operand(1), {RequireF32OrF64(x), {count, 4}});
  RequireType("the images' numbers", op.operand(2), {DType::kI64, {count}});
  const SymbolicType pooled{x.dtype(), {count, size[0], size[1], image[3]}};
  if (!IsGradient(op)) return {pooled};
  RequireType("the gradient", x, pooled);
  return {{x.dtype(), image}};
}

// Bilinear sampling is separable, so each bin has a list of weighted pixels along each axis.
template <typename T>
class RegionPooling {
 public:
  explicit RegionPooling(const Op& op)
      : image_(IsGradient(op) ? op.result().shape() : op.operand(0).shape()),
        size_(op["size"].ints()),
        count_(op.operand(2).size(0)),
        samples_(op["samples"].integer()),
        scale_(static_cast<T>(op["scale"].real())),
        is_aligned_(op["aligned"].boolean()),
        takes_max_(!IsGradient(op) && op["takes_max"].boolean()) {}

  void Pool(HostBuffers buffers, int64_t first_box, int64_t end_box) const {
    const int64_t channels = image_[3];
    const int64_t region = size_[0] * size_[1] * channels;
    T* const pooled = As<T>(buffers[3]);
    std::fill(pooled + first_box * region, pooled + end_box * region, T{0});
    int64_t last_bin = -1;
    ForEachTap(buffers, first_box, end_box, [&](int64_t bin, int64_t pixel, T weight) {
      T* __restrict to = pooled + bin * channels;
      const T* __restrict from = As<T>(buffers[0]) + pixel * channels;
      if (takes_max_ && std::exchange(last_bin, bin) == bin) {
        for (int64_t c = 0; c < channels; ++c) to[c] = std::max(to[c], weight * from[c]);
      } else {
        for (int64_t c = 0; c < channels; ++c) to[c] += weight * from[c];
      }
    });
  }

  // Boxes overlap, so threads share out the channels.
  void Spread(HostBuffers buffers, int64_t first_channel, int64_t end_channel) const {
    const int64_t channels = image_[3];
    T* const image = As<T>(buffers[3]);
    for (int64_t pixel = 0; pixel < image_[0] * image_[1] * image_[2]; ++pixel)
      std::fill(image + pixel * channels + first_channel, image + pixel * channels + end_channel,
                T{0});
    ForEachTap(buffers, 0, count_, [&](int64_t bin, int64_t pixel, T weight) {
      T* __restrict to = image + pixel * channels;
      const T* __restrict from = As<T>(buffers[0]) + bin * channels;
      for (int64_t c = first_channel; c < end_channel; ++c) to[c] += weight * from[c];
    });
  }

 private:
  using Taps = std::vector<std::pair<int64_t, T>>;

  // For each bin along one axis. A sample more than a pixel outside the image counts as zero.
  void FindTaps(T from, T to, int axis, std::vector<Taps>& bins) const {
    const int64_t length = image_[1 + axis];
    const T shift = is_aligned_ ? 0.5 : 0;
    const T start = from * scale_ - shift;
    const T extent = to * scale_ - shift - start;
    const T bin_size =
        (is_aligned_ ? extent : std::max<T>(extent, 1)) / static_cast<T>(size_[axis]);
    const T samples = samples_ > 0 ? static_cast<T>(samples_) : std::ceil(bin_size);
    bins.resize(size_[axis]);
    for (int64_t bin = 0; bin < size_[axis]; ++bin) {
      Taps& taps = bins[bin];
      taps.clear();
      if (length == 0 || !std::isfinite(start + bin_size)) continue;
      const T bin_start = start + static_cast<T>(bin) * bin_size;
      // A vast box has as many samples, but those are at least half a pixel apart.
      const double before = (-1.0 - bin_start) * samples / bin_size - 1;
      const double first = samples_ > 0 || !(before > 0) ? 0 : std::floor(before);
      const int64_t most = samples_ > 0 ? samples_ : 2 * length + 8;
      bool has_outside = first > 0 || samples > first + static_cast<double>(most);
      for (int64_t k = 0; k < most && first + static_cast<double>(k) < samples; ++k) {
        T at =
            bin_start + static_cast<T>(first + static_cast<double>(k) + 0.5) * bin_size / samples;
        if (!(at >= -1 && at <= static_cast<T>(length))) {
          has_outside = true;
          continue;
        }
        at = std::clamp<T>(at, 0, static_cast<T>(length - 1));
        const int64_t low = std::min(static_cast<int64_t>(at), length - 1);
        const T fraction = at - static_cast<T>(low);
        AddTap(low, 1 - fraction, samples, taps);
        AddTap(std::min(low + 1, length - 1), fraction, samples, taps);
      }
      if (takes_max_ && has_outside) taps.emplace_back(0, 0);
    }
  }

  void AddTap(int64_t pixel, T weight, T samples, Taps& taps) const {
    if (takes_max_) return taps.push_back({pixel, weight});
    const auto recent = taps.end() - std::min<int64_t>(std::ssize(taps), 2);
    const auto same = std::ranges::find(recent, taps.end(), pixel, &Taps::value_type::first);
    if (same == taps.end()) return taps.push_back({pixel, weight / samples});
    same->second += weight / samples;
  }

  // A box on an image that does not exist has no taps.
  template <typename Visit>
  void ForEachTap(HostBuffers buffers, int64_t first_box, int64_t end_box, Visit visit) const {
    std::vector<Taps> down;
    std::vector<Taps> across;
    for (int64_t box = first_box; box < end_box; ++box) {
      const T* corners = As<T>(buffers[1]) + 4 * box;
      const int64_t image = As<int64_t>(buffers[2])[box];
      if (image < 0 || image >= image_[0]) continue;
      FindTaps(corners[1], corners[3], 0, down);
      FindTaps(corners[0], corners[2], 1, across);
      int64_t bin = box * size_[0] * size_[1];
      for (const Taps& rows : down) {
        for (const Taps& columns : across) {
          for (const auto& [row, row_weight] : rows) {
            for (const auto& [column, weight] : columns)
              visit(bin, (image * image_[1] + row) * image_[2] + column, row_weight * weight);
          }
          ++bin;
        }
      }
    }
  }

  Shape image_;
  Ints size_;
  int64_t count_;
  int64_t samples_;
  T scale_;
  bool is_aligned_;
  bool takes_max_;
};

template <typename T>
HostWork PlanRoiAlignOf(const Op& op) {
  constexpr int64_t kUsualTaps = 16;
  const RegionPooling<T> pooling(op);
  const int64_t items = IsGradient(op) ? op.result().size(3) : op.result().size(0);
  const int64_t cost = kUsualTaps * (IsGradient(op) ? op.operand(0) : op.result()).num_elements();
  return {items, cost / std::max<int64_t>(items, 1),
          std::bind_front(IsGradient(op) ? &RegionPooling<T>::Spread : &RegionPooling<T>::Pool,
                          pooling)};
}

HostWork PlanRoiAlign(const Op& op) {
  return op.operand(0).dtype() == DType::kF32 ? PlanRoiAlignOf<float>(op)
                                              : PlanRoiAlignOf<double>(op);
}

}  // namespace

std::vector<HostOp> DetectionOps() {
  return {{"suppress_overlaps(Tensor boxes, Tensor candidates, Tensor threshold, Tensor most)",
           InferSuppression, PlanSuppression},
          {"roi_align(Tensor x, Tensor boxes, Tensor images, int[] size, float scale, int samples, "
           "bool aligned, bool takes_max=False)",
           InferRoiAlign, PlanRoiAlign},
          {"roi_align_gradient(Tensor x, Tensor boxes, Tensor images, int[] size, float scale, "
           "int samples, bool aligned, int[] shape)",
           InferRoiAlign, PlanRoiAlign}};
}

}  // namespace frit::frontend
