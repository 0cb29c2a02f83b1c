// The same tests run on the emulation and on a GPU.

#include <gtest/gtest.h>

#include <numeric>

#include "frit/backends/cuda/codegen/generate.h"
#include "frit/backends/cuda/driver/arch.h"
#include "frit/backends/cuda/driver/device.h"
#include "frit/backends/cuda/generated_kernel.h"
#include "frit/backends/cuda/test_programs.h"
#include "frit/backends/testing/generic_cases.h"
#include "frit/hlir/kernel/generic_form.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"
#include "frit/ir/text/text.h"

namespace frit::cuda {
namespace {

using namespace testing_support;

Tensors RunCase(const KernelCase& test) {
  const auto executable = CompileCase(test);
  Tensors outputs = OrThrow(executable->AllocateOutputs());
  OrThrow(OrThrow(runtime::Context::Create(executable))->Run(test.inputs, outputs));
  return outputs;
}

void ExpectRight(const std::vector<KernelCase>& cases) {
  // The emulation then builds all of their kernels at once.
  for (const KernelCase& test : cases) ASSERT_NO_THROW(CompileCase(test)) << test.name;
  for (const KernelCase& test : cases) {
    const absl::StatusOr<std::string> fault = Guard([&] { return FindFault(test, RunCase(test)); });
    EXPECT_EQ(fault.value_or(fault.status().ToString()), "")
        << test.name << "\n"
        << PrintModule(test.program.module()).substr(0, 2000);
  }
}

void ExpectFailure(const KernelCase& test, std::string_view part) {
  const absl::Status status = Guard([&] { RunCase(test); });
  EXPECT_NE(status.message().find(part), std::string_view::npos) << status;
}

TEST(Kernels, ComputeEachElementwiseOpOnEachDType) { ExpectRight(ElementwiseCases()); }
TEST(Kernels, HandleEachKindOfShape) { ExpectRight(ShapeCases()); }
TEST(Kernels, ReachEachSchedule) { ExpectRight(ScheduleCases()); }
TEST(Kernels, ComputeRandomPrograms) { ExpectRight(RandomCases()); }

TEST(Kernels, TakeTheirSizesAtRunTime) {
  const std::vector<Ints> calls = {{1, 8, 8}, {1, 1, 1}, {2, 3, 5}, {2, 35, 16}, {1, 2, 601}};
  EXPECT_EQ(
      FindGenericFaults({{"cuda"}}, calls, [](const TensorType& type) { return Tensor(type); }),
      "");
}

TEST(Kernels, RepeatBitForBit) {
  for (const KernelCase& test : ShapeCases()) {
    if (test.name.starts_with("long sums") || test.name.starts_with("indexing")) {
      EXPECT_EQ(RunCase(test), RunCase(test)) << test.name;
    }
  }
}

TEST(Kernels, ReportABadIndex) {
  for (const int64_t index : {int64_t{-1}, int64_t{5}, int64_t{1} << 40}) {
    for (const bool scatters : {false, true}) {
      const KernelCase test = MakeCase("", [&](const AddInput& input) {
        const Value indices = input(Tensor::FromInts({DType::kI64, {3}}, {0, 0, index}));
        const Value x = input(Tensor::Full({DType::kF32, {5, 8}}, 1));
        return Values{scatters ? Scatter(x, {indices}, {0}, SliceAxis(x, 0, 0, 3), "add")
                               : Gather(x, {indices}, {0})};
      });
      ExpectFailure(test, "an index is out of range");
    }
  }
}

TEST(Kernels, ReportAFailedAssertion) {
  const KernelCase test = MakeCase("", [](const AddInput& input) {
    const Value x = input(Tensor::FromInts({DType::kI32, {4}}, {1, 2, -3, 4}));
    Assert(Greater(x, 0), "x must be positive");
    return Values{-x};
  });
  ExpectFailure(test, "x must be positive");
}

TEST(Kernels, RunOnBuffersThatAreLessAlignedThanExpected) {
  const TensorType type{DType::kI32, {64}};
  const KernelCase test = MakeCase(
      "", [&](const AddInput& input) { return Values{-input(Tensor::FromInts(type, Iota(64)))}; });
  const hlir::Group group = hlir::MakeGroup(test.program.module().body().ops());
  const GpuDescription gpu = DescribeGpu(ArchOf({}));
  const auto kernel = BindKernel(std::make_shared<GeneratedCode>(
      PlanForm(hlir::LowerGeneric(group).value().form, gpu), Ints{16, 16}, gpu.arch));
  const GpuScope scope(0);
  const runtime::DeviceMemory memory = GpuDevice()->Allocate(1024);
  const std::unique_ptr<runtime::Stream> stream = GpuDevice()->NewStream();
  for (const int64_t offset : {0, 4, 8}) {
    std::byte* const buffers[] = {memory.get() + offset, memory.get() + 512 + 2 * offset};
    stream->Fill(memory.get(), 0, 1024);
    stream->CopyToDevice(buffers[0], test.inputs[0].data(), type.num_bytes());
    kernel->Run({buffers, nullptr, nullptr, 0, *stream, *runtime::SharedThreadPool()});
    const Tensor result(type);
    stream->CopyToHost(result.data(), buffers[1], type.num_bytes());
    EXPECT_EQ(FindFault(test, {result}), "") << offset;
  }
}

}  // namespace
}  // namespace frit::cuda
