#include "frit/ir/tensor/strided_copy.h"

#include <cstring>

namespace frit {
namespace {

struct Loop {
  int64_t size;
  int64_t from_step;
  int64_t to_step;
};

template <int64_t kWidth>
void CopyLoops(const Loop* loop, const Loop* innermost, const std::byte* from, std::byte* to) {
  const auto [size, from_step, to_step] = *loop;
  if (loop != innermost) {
    for (int64_t i = 0; i < size; ++i) {
      CopyLoops<kWidth>(loop + 1, innermost, from + i * from_step, to + i * to_step);
    }
  } else if (from_step == kWidth && to_step == kWidth) {
    std::memcpy(to, from, size * kWidth);
  } else {
    for (int64_t i = 0; i < size; ++i) std::memcpy(to + i * to_step, from + i * from_step, kWidth);
  }
}

}  // namespace

void StridedCopy(const Shape& shape, int64_t width, const std::byte* from, const Ints& from_strides,
                 std::byte* to, const Ints& to_strides) {
  if (NumElements(shape) == 0) return;
  std::vector<Loop> loops = {{1, 0, 0}};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    Loop loop{shape[axis], from_strides[axis] * width, to_strides[axis] * width};
    const Loop& outer = loops.back();
    if (outer.from_step == loop.from_step * loop.size &&
        outer.to_step == loop.to_step * loop.size) {
      loop.size *= outer.size;
      loops.pop_back();
    }
    loops.push_back(loop);
  }
  const auto copy = width == 1   ? CopyLoops<1>
                    : width == 2 ? CopyLoops<2>
                    : width == 4 ? CopyLoops<4>
                                 : CopyLoops<8>;
  copy(&loops.front(), &loops.back(), from, to);
}

}  // namespace frit
