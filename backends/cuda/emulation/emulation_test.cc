// The emulation must notice the faults that it is trusted to rule out.

#include <gtest/gtest.h>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "frit/backends/cuda/codegen/generate.h"
#include "frit/backends/cuda/emulation/host_module.h"
#include "frit/backends/testing/kernel_cases.h"
#include "frit/hlir/kernel/generic_form.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"

namespace frit::cuda::emulation {
namespace {

using namespace testing_support;

// What goes wrong with a transpose whose source is edited so.
std::string FaultOfTranspose(std::string_view text, std::string_view replacement) {
  const KernelCase test = MakeCase("transpose", [](const AddInput& input) {
    return Values{SwapAxes(input(Tensor::FromInts({DType::kI32, {64, 64}}, Iota(4096))), 0, 1)};
  });
  const hlir::Group group = hlir::MakeGroup(test.program.module().body().ops());
  KernelLaunch launch =
      PlanForm(hlir::LowerGeneric(group).value().form, DescribeGpu("sm_90"))({16, 16}).launches[0];
  EXPECT_EQ(absl::StrReplaceAll({{text, replacement}}, &launch.source), 1);
  const Tensor result = Tensor::Full(test.inputs[0].type(), -1);
  void* pointers[] = {test.inputs[0].data(), result.data(), nullptr};
  void* unused = static_cast<void*>(pointers + 2);
  void* arguments[] = {static_cast<void*>(pointers), static_cast<void*>(pointers + 1), unused,
                       unused, unused};
  const absl::Status status = Guard([&] {
    RunGrid(CompileForHost({launch.source})[0].entry, arguments, launch.blocks.hint(),
            launch.threads);
  });
  return status.ok() ? FindFault(test, {result}) : std::string(status.message());
}

constexpr std::string_view kBarrier = "\n  __syncthreads();";

TEST(Emulation, RunsAKernelThatIsRight) { EXPECT_EQ(FaultOfTranspose(kBarrier, kBarrier), ""); }

TEST(Emulation, CatchesARemovedBarrier) {
  EXPECT_TRUE(absl::StrContains(FaultOfTranspose(kBarrier, ""), "elements differ"));
}

TEST(Emulation, CatchesABarrierOrAShuffleThatSomeThreadsSkip) {
  EXPECT_EQ(FaultOfTranspose(kBarrier, "if (threadIdx.x != 3) __syncthreads();"),
            "only part of a block reached a barrier");
  EXPECT_EQ(FaultOfTranspose(kBarrier, "if (threadIdx.x != 3) __shfl_xor_sync(~0u, 0, 1);"),
            "only part of a warp reached a shuffle");
}

TEST(Emulation, CatchesAMisalignedAccess) {
  EXPECT_EQ(FaultOfTranspose("(b0 + ", "(b0 + 1 + "), "the kernel made a misaligned access");
}

}  // namespace
}  // namespace frit::cuda::emulation
