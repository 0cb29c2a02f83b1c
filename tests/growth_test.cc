#include <malloc.h>

#include <fstream>

#include "frit/tests/targets.h"

namespace frit {
namespace {

// The heap's live bytes, and the address space that is not the heap's, where code and arenas lie.
std::pair<int64_t, int64_t> MemoryInUse() {
  const struct mallinfo heap = mallinfo();
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  return {int64_t{heap.uordblks} + heap.hblkhd, pages * getpagesize() - heap.arena - heap.hblkhd};
}

void ExpectFlat(int warm_up, int repeats, const std::function<void(int)>& work) {
  for (int index = 0; index < warm_up; ++index) work(index);
  const auto [heap, mapped] = MemoryInUse();
  for (int index = 0; index < repeats; ++index) work(warm_up + index);
  EXPECT_LT(MemoryInUse().first - heap, 128 << 10);
  EXPECT_LT(MemoryInUse().second - mapped, 1 << 20);
}

// Each number gives a kernel of its own.
frontend::Program Layer(int number) {
  return Parse(absl::StrCat(R"(graph(%x: f32[4,16], %w: f32[16,16]):
      %h = matmul(x=%x, y=%w)
      %y = aten.clamp_max.default(self=%h, max=)",
                            number, R"()
      %z = aten.neg.default(self=%y)
      return (%z))"));
}

TEST(Memory, StaysFlatOverManyRuns) {
  const frontend::Program program = Layer(0);
  const auto context = OrThrow(runtime::Context::Create(OrThrow(Compile(program, {}))));
  const Tensors inputs = SeededInputs(program.module());
  ExpectFlat(100, 100'000, [&](int) {
    OrThrow(context->Run(inputs, OrThrow(context->executable().AllocateOutputs())));
  });
}

TEST(Memory, StaysFlatOverManyCompilations) {
  const CompileOptions options{.pool = runtime::SharedThreadPool(1)};
  ExpectFlat(100, 1000, [&](int number) {
    OrThrow(runtime::Context::Create(OrThrow(Compile(Layer(number), options))));
  });
}

}  // namespace
}  // namespace frit
