#include <atomic>
#include <cstdlib>

#include "frit/tests/targets.h"

// Counts every allocation that C++ code in this binary makes.
static std::atomic<int64_t> num_allocations = 0;

void* operator new(size_t bytes) {
  ++num_allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }

namespace frit {
namespace {

TEST(Runtime, ARunAllocatesNothing) {
  const frontend::Program program = Parse(R"(
    graph(%n: i64[], %x: f32[64,512]):
      %w = parameter(names=["w"], value=f32[]{1})
      %zero = fill_constant(shape=[], value=0, dtype=i64)
      %i, %y = loop(carried=[%zero, %x], invariants=[%n])
        block(%i: i64[], %x: f32[64,512], %n: i64[]):
          %more = less_than(x=%i, y=%n)
          return (%more)
        block(%i: i64[], %x: f32[64,512], %n: i64[]):
          %j = aten.add.Tensor(self=%i, other=1)
          %y = aten.softmax.int(self=%x, dim=1)
          return (%j, %y)
      %sum = aten.sum.default(self=%y)
      assign(parameter=%w, value=%sum)
      %product = matmul(x=%y, y=%x, transpose_y=True)
      return (%w, %y, %product))");
  // A library may allocate inside its own calls.
  const auto passes = passes::DefaultInferenceOptimizeOptions({}, {.use_custom_call = false});
  const auto context =
      OrThrow(runtime::Context::Create(OrThrow(Compile(program, {.optimize = passes}))));
  const Tensors inputs = SeededInputs(program.module());
  const Tensors outputs = OrThrow(context->executable().AllocateOutputs());
  const int64_t before = num_allocations;
  const absl::Status status = context->Run(inputs, outputs);
  EXPECT_EQ(num_allocations - before, 0);
  EXPECT_EQ(status, absl::OkStatus());
}

}  // namespace
}  // namespace frit
