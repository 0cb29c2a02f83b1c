// The gradients of convolution and pooling.

#include <map>

#include "frit/frontend/autodiff/rules.h"
#include "frit/frontend/ops/support.h"
#include "frit/ir/primitives/views.h"

namespace frit::frontend {
namespace {

Value ConvGradient(const Op& op, Value g, int operand) {
  NamedArguments arguments = op.named_arguments();
  arguments.erase(arguments.begin() + operand);
  arguments.emplace_back("grad", g);
  arguments.emplace_back("shape", op.operand(operand).sizes());
  return op.module()
      .CreateByName(operand == 0 ? kConv2dBackwardData : kConv2dBackwardFilter, arguments)
      .result();
}

class PoolGradient {
 public:
  PoolGradient(const Op& op, Value g)
      : x_(op.operand(0)), g_(g), window_(WindowOf(op)), height_(window_.channels_last ? 1 : 2) {
    // The gradient takes one op for each tap and for each phase, so their number is limited.
    constexpr int64_t kMostTaps = 1 << 14;
    if (std::max(NumElements(window_.size), NumElements(window_.stride)) > kMostTaps) {
      Unsupported("the gradient of a pooling takes a window and a stride of at most ", kMostTaps,
                  " elements");
    }
    for (int64_t tap = 0; tap < NumElements(window_.size); ++tap) {
      taps_by_phase_.emplace(
          Ints{OffsetOf(tap, 0) % window_.stride[0], OffsetOf(tap, 1) % window_.stride[1]}, tap);
    }
    if (op["combine"].string() == "max") winners_ = WinningTaps(op.result());
  }

  // A pixel at stride * q + phase is reached only by the taps of that phase, each from the window
  // a fixed distance before q. So each phase is a sum of shifted copies of the gradient, and no
  // step scatters.
  Value Build() const {
    Sizes blocks = g_.sizes();
    for (int k = 0; k < 2; ++k) blocks[height_ + k] = NumBlocks(k);
    Values rows;
    for (int64_t row = 0; row < window_.stride[0]; ++row) {
      Values columns;
      for (int64_t column = 0; column < window_.stride[1]; ++column) {
        const Sizes split = {blocks[height_], 1, blocks[height_ + 1], 1};
        columns.push_back(Reshape(Phase({row, column}, blocks),
                                  aten::Spliced(blocks, height_, height_ + 2, split)));
      }
      rows.push_back(Concat(columns, height_ + 3));
    }
    Sizes padded = blocks;
    Ints starts(4, 0);
    for (int k = 0; k < 2; ++k) {
      padded[height_ + k] *= window_.stride[k];
      starts[height_ + k] = window_.pad_before[k];
    }
    return Slice(Reshape(Concat(rows, height_ + 1), padded), starts, x_.sizes(), Ints(4, 1));
  }

 private:
  // How many strides cover the image and the padding before it.
  Size NumBlocks(int k) const {
    const Size size = x_.dim(height_ + k);
    if (size.is_static()) return CeilDiv(window_.pad_before[k] + size, window_.stride[k]);
    // A fixed number more than there are windows, so that nothing depends on a remainder.
    const int64_t reach = (window_.size[k] - 1) * window_.dilation[k];
    return g_.dim(height_ + k) + CeilDiv(reach, window_.stride[k]);
  }

  int64_t OffsetOf(int64_t tap, int k) const {
    return (k == 0 ? tap / window_.size[1] : tap % window_.size[1]) * window_.dilation[k];
  }

  // The first tap of each window that holds its maximum, as in PyTorch. Padding is NaN here, which
  // equals nothing.
  Value WinningTaps(Value largest) const {
    Ints before(4, 0);
    Ints after(4, 0);
    Ints steps(4, 1);
    for (int k = 0; k < 2; ++k) {
      before[height_ + k] = window_.pad_before[k];
      after[height_ + k] = window_.pad_after[k];
      steps[height_ + k] = window_.stride[k];
    }
    Value winners = Fill(x_.module(), {}, 0, DType::kI32);
    for (int64_t tap = NumElements(window_.size); tap-- > 0;) {
      Ints starts(4, 0);
      for (int k = 0; k < 2; ++k) starts[height_ + k] = OffsetOf(tap, k);
      const Value pixels = Slice(Pad(x_, before, after, std::numeric_limits<double>::quiet_NaN()),
                                 starts, g_.sizes(), steps);
      winners = Select(Equal(pixels, largest), tap, winners);
    }
    return winners;
  }

  Value Phase(const Ints& phase, const Sizes& blocks) const {
    Value sum;
    for (auto [entry, end] = taps_by_phase_.equal_range(phase); entry != end; ++entry) {
      const int64_t tap = entry->second;
      Value term = winners_ ? Select(Equal(winners_, tap), g_, 0) : g_;
      for (int k = 0; k < 2; ++k) {
        term =
            Spread(term, height_ + k, blocks[height_ + k], OffsetOf(tap, k) / window_.stride[k], 1);
      }
      sum = sum ? sum + term : term;
    }
    return sum ? sum : Fill(x_.module(), blocks, 0, g_.dtype());
  }

  Value x_;
  Value g_;
  Window window_;
  int64_t height_;
  std::multimap<Ints, int64_t> taps_by_phase_;
  // For a maximum, the tap that gave each result element.
  Value winners_;
};

const bool kRegistered[] = {
    RegisterGradient("conv2d", ConvGradient),
    RegisterGradient("pool2d",
                     [](const Op& op, Value g, int) { return PoolGradient(op, g).Build(); }),
};

}  // namespace
}  // namespace frit::frontend
