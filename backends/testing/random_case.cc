#include <algorithm>
#include <random>

#include "frit/backends/testing/kernel_cases.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"

namespace frit::testing_support {
namespace {

constexpr int64_t kMaxSize = 20000;
constexpr int kLargestValue = 9;

class RandomProgram {
 public:
  RandomProgram(uint64_t seed, const AddInput& input) : engine_(seed), input_(input) {}

  Values Build() {
    dtype_ =
        Pick<DType>({DType::kF32, DType::kF32, DType::kF32, DType::kF32, DType::kI32, DType::kF64,
                     DType::kI64, DType::kF16, DType::kBF16, DType::kI16, DType::kU8});
    Shape shape(Below(5));
    do {
      for (int64_t& size : shape) size = Size();
    } while (NumElements(shape) > kMaxSize);
    Values values = {Input(shape)};
    for (int64_t steps = 2 + Below(9); steps > 0; --steps) {
      const Value next = Step(Below(3) == 0 ? Pick(values) : values.back(), values);
      if (next.num_elements() <= 4 * kMaxSize && next.rank() <= 5) values.push_back(next);
    }
    Values outputs = {values.back()};
    while (Below(2) == 0) outputs.push_back(Pick(values));
    return outputs;
  }

 private:
  int64_t Below(int64_t limit) { return static_cast<int64_t>(engine_() % limit); }
  template <typename T>
  T Pick(const std::vector<T>& options) {
    return options[Below(std::ssize(options))];
  }
  int64_t Size() {
    return Below(60) == 0 ? 0
                          : Pick<int64_t>({1, 2, 2, 3, 4, 6, 7, 8, 9, 12, 16, 17, 32, 33, 48, 70});
  }

  Value Integers(const TensorType& type, int64_t least, int64_t count) {
    Ints values(type.num_elements());
    for (int64_t& value : values) value = least + Below(count);
    return input_(Tensor::FromInts(type, values));
  }
  Value Input(const Shape& shape) {
    return Integers({dtype_, shape}, IsSigned(dtype_) ? -4 : 0, 9);
  }
  static Value Bounded(Value x) {
    return Min(IsSigned(x.dtype()) ? Max(x, -kLargestValue) : x, kLargestValue);
  }
  // Unlike a clamp, this keeps a large sum's low bits.
  Value Wrapped(Value x) const { return IsHalf(dtype_) ? Bounded(x) : x % kLargestValue; }

  Value Partner(Value x, const Values& values) {
    for (Value other : values) {
      if (other != x && Below(2) == 0 &&
          Guard([&] { return BroadcastShapes(x.shape(), other.shape()); }).ok())
        return other;
    }
    Shape shape(x.shape().begin() + Below(x.rank() + 1), x.shape().end());
    for (int64_t& size : shape) size = Below(3) == 0 ? 1 : size;
    return Input(shape);
  }

  Value Reshaped(Value x) {
    Shape shape;
    int64_t left = x.num_elements();
    for (int64_t tries = Below(6); tries > 0 && left > 0; --tries) {
      if (const int64_t size = Size(); size > 0 && left % size == 0)
        left /= shape.emplace_back(size);
    }
    shape.insert(shape.begin() + Below(std::ssize(shape) + 1), left);
    return Reshape(x, shape);
  }

  Value Windowed(Value x) {
    if (x.rank() != 4 || x.num_elements() == 0) return Reshaped(x);
    const Window window{{1 + Below(3), 1 + Below(3)},
                        {1 + Below(2), 1 + Below(2)},
                        {1, Below(2)},
                        {1, 2},
                        {1, 1},
                        Below(2) == 0};
    const int64_t channels = x.size(window.channels_last ? 3 : 1);
    if (!IsFloat(dtype_) || Below(2) == 0)
      return Bounded(Pool2d(Pick<ScalarOp>({ScalarOp::kMax, ScalarOp::kAdd}), x, window));
    const int64_t groups = Pick<int64_t>({1, channels, channels % 2 == 0 ? 2 : 1});
    const int64_t outputs = groups == 1 ? 1 + Size() : groups * (1 + Below(2));
    return Wrapped(Conv2d(x, Input({outputs, channels / groups, window.size[0], window.size[1]}),
                          window, groups));
  }

  Value Step(Value x, const Values& values) {
    const int64_t kind = Below(x.rank() == 0 ? 5 : 16);
    if (kind <= 1)
      return Bounded(
          Binary(Pick<ScalarOp>({ScalarOp::kAdd, ScalarOp::kMultiply, ScalarOp::kSubtract}), x,
                 Partner(x, values)));
    if (kind == 2) return Select(Less(x, Partner(x, values)), x, -x);
    if (kind == 3) return Reshaped(x);
    Shape shape = x.shape();
    if (kind == 4) {
      shape.insert(shape.begin() + Below(x.rank() + 1), 1);
      const Value unsqueezed = Reshape(x, shape);
      std::ranges::replace(shape, 1, 1 + Below(5));
      return BroadcastTo(unsqueezed, shape);
    }
    const int64_t axis = Below(x.rank());
    const int64_t size = x.size(axis);
    if (kind <= 6) return SwapAxes(x, axis, Below(x.rank()));
    if (kind <= 9) {
      Ints axes = Iota(x.rank());
      std::erase_if(axes, [&](int64_t other) { return other != axis && Below(3) > 0; });
      const ScalarOp combine = Pick<ScalarOp>({ScalarOp::kAdd, ScalarOp::kMax});
      const Value reduced = Reduce(combine, x, axes, kind != 7);
      const Value small = combine == ScalarOp::kAdd ? Wrapped(reduced) : Bounded(reduced);
      return kind == 9 ? Bounded(x - small) : small;
    }
    if (kind == 10 && size > 0) {
      const int64_t step = Pick<int64_t>({1, 1, 2, -1, -3});
      const int64_t start = Below(size);
      return SliceAxis(x, axis, start,
                       1 + Below((step > 0 ? size - 1 - start : start) / std::abs(step) + 1), step);
    }
    if (kind == 11) {
      shape[axis] = Size();
      return Concat({Input(shape), x, -x}, axis);
    }
    if (kind == 12 && size > 0)
      return Gather(x, {Integers({DType::kI64, Shape(Below(3), 1 + Below(9))}, 0, size)}, {axis});
    if (kind == 13 && x.rank() >= 2) {
      const bool transposes = Below(2) == 0;
      return Wrapped(
          Matmul(x, Input(transposes ? Shape{Size(), x.size(-1)} : Shape{x.size(-1), Size()}),
                 false, transposes));
    }
    if (kind == 14) return Windowed(x);
    Ints before(x.rank());
    Ints after(x.rank());
    before[axis] = Below(3);
    after[Below(x.rank())] = Below(3);
    return Pad(x, before, after, Below(2));
  }

  std::mt19937_64 engine_;
  const AddInput& input_;
  DType dtype_ = DType::kF32;
};

}  // namespace

KernelCase RandomCase(uint64_t seed) {
  KernelCase made = MakeCase(absl::StrCat("seed ", seed), [&](const AddInput& input) {
    return RandomProgram(seed, input).Build();
  });
  made.tolerance = {.rtol = 0, .atol = 0};
  return made;
}

}  // namespace frit::testing_support
