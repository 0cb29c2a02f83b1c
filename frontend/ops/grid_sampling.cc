// Sampling an image at positions that are data.

#include "frit/frontend/ops/support.h"

namespace frit::aten {
namespace {

enum Interpolation : uint8_t { kLinear, kNearest, kCubic };
enum Padding : uint8_t { kZeros, kBorder, kReflection };

// A whole position on one axis, and its share of the sample. A null weight is 1.
struct Tap {
  Value position;
  Value weight;
};

class Sampler {
 public:
  explicit Sampler(const Op& op)
      : input_(RequireFloat(op["input"].value())),
        grid_(Widen(op["grid"].value())),
        mode_(op["interpolation_mode"].integer()),
        padding_(op["padding_mode"].integer()),
        margin_(Flag(op, "align_corners") ? 0 : 0.5) {
    Require(mode_ >= kLinear && mode_ <= kCubic, "'interpolation_mode' must be 0, 1 or 2");
    Require(padding_ >= kZeros && padding_ <= kReflection, "'padding_mode' must be 0, 1 or 2");
    Require(input_.rank() >= 3 && input_.rank() <= 5 && grid_.rank() == input_.rank() &&
                grid_.dim(0) == input_.dim(0) && grid_.dim(-1) == input_.rank() - 2,
            "grid ", op["grid"].value(), " does not fit ", input_);
    for (int64_t axis = 2; axis < input_.rank(); ++axis) taps_.push_back(TapsAlong(axis));
  }

  Value Sample() const { return MoveAxes(Cast(Blend({}), input_.dtype()), input_.rank() - 1, 1); }

 private:
  Size ExtentOf(int64_t axis) const { return input_.dim(axis) - (margin_ == 0 ? 1 : 0); }

  Value Padded(Value position, int64_t axis) const {
    if (padding_ == kZeros) return position;
    if (padding_ == kReflection && !KnownAtMost(ExtentOf(axis), 0)) {
      // On an axis of one pixel, every position is clamped to it below.
      const Size extent = Max(ExtentOf(axis), 1);
      position = extent - Abs(extent - Abs(position + margin_) % (2 * extent)) - margin_;
    }
    // A position on the border has no gradient, as in PyTorch.
    const Size last = input_.dim(axis) - 1;
    return Select(LessEqual(position, 0), 0, Select(GreaterEqual(position, last), last, position));
  }

  std::vector<Tap> TapsAlong(int64_t axis) const {
    // A grid lists the last axis first.
    const Value given = Narrow(grid_, grid_.rank() - 1, input_.rank() - 1 - axis, 1);
    const Value half = ScalarFromSize(given, ExtentOf(axis), [](auto size) { return size / 2; });
    const Value exact = (given + 1) * half - margin_;
    const Value position = mode_ == kCubic ? exact : Padded(exact, axis);
    if (mode_ == kNearest) return {{Unary(ScalarOp::kRound, position)}};
    const Value low = Floor(position);
    const Value t = position - low;
    if (mode_ == kLinear) return {{low, 1 - t}, {low + 1, t}};
    constexpr double kA = -0.75;
    const auto near = [&](Value x) { return ((kA + 2) * x - (kA + 3)) * x * x + 1; };
    const auto far = [&](Value x) { return ((kA * x - 5 * kA) * x + 8 * kA) * x - 4 * kA; };
    return {{Padded(low - 1, axis), far(t + 1)},
            {Padded(low, axis), near(t)},
            {Padded(low + 1, axis), near(1 - t)},
            {Padded(low + 2, axis), far(2 - t)}};
  }

  // Over the axes after those that `chosen` has a position for.
  Value Blend(Values chosen) const {
    if (chosen.size() == taps_.size()) return Pixels(chosen);
    Value sum;
    chosen.emplace_back();
    for (const auto& [position, weight] : taps_[chosen.size() - 1]) {
      chosen.back() = position;
      const Value term = weight ? Blend(chosen) * weight : Blend(chosen);
      sum = sum ? sum + term : term;
    }
    return sum;
  }

  // Channels come last, and what lies outside the image is 0.
  Value Pixels(const Values& positions) const {
    Value is_inside;
    for (int64_t index = 0; index < std::ssize(positions); ++index) {
      const Value fits =
          GreaterEqual(positions[index], 0) & Less(positions[index], input_.dim(2 + index));
      is_inside = is_inside ? is_inside & fits : fits;
    }
    const int64_t rank = grid_.rank() - 1;
    Value place;
    for (int64_t index = 0; index < std::ssize(positions); ++index) {
      const Value whole = Cast(Squeezed(Select(is_inside, positions[index], 0), rank), DType::kI64);
      place = place ? place * input_.dim(2 + index) + whole : whole;
    }
    const Value planes =
        Reshape(input_, {input_.dim(0), input_.dim(1), CountOver(input_, Range(2, input_.rank()))});
    const Value images = Along(Arange(input_.module(), input_.dim(0)), 0, rank);
    return Select(is_inside, Widen(Gather(planes, {images, place}, {0, 2})), 0);
  }

  Value input_;
  Value grid_;
  int64_t mode_;
  int64_t padding_;
  double margin_;
  std::vector<std::vector<Tap>> taps_;
};

const bool kRegistered = (Define("grid_sampler.default|grid_sampler_2d.default|grid_sampler_3d."
                                 "default(Tensor input, Tensor grid, "
                                 "int interpolation_mode, int padding_mode, bool align_corners)",
                                 [](const Op& op) { return Sampler(op).Sample(); }),
                          true);

}  // namespace
}  // namespace frit::aten
