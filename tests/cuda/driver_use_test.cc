// What Frit asks of the driver and the libraries, and what it does when they refuse. Only their
// doubles can show that.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "frit/backends/cuda/driver/host_driver.h"
#include "frit/backends/cuda/libraries/testing/doubles.h"
#include "frit/compiler/compiled_file.h"
#include "frit/ir/error.h"
#include "frit/ir/reference/compare.h"
#include "frit/tests/cuda/caller.h"

namespace frit::cuda {
namespace {

using runtime::Context;
using runtime::DeviceTensor;
using testing::ElementsAre;
using testing::HasSubstr;

// One context, with its inputs and its output in place.
class Call {
 public:
  Call(frontend::Program program, std::shared_ptr<const runtime::Executable> executable,
       int gpu = 0)
      : program_(std::move(program)),
        inputs_(SeededInputs(program_.module())),
        caller_(gpu),
        given_(caller_.Send(inputs_)),
        output_(caller_.Allocate(executable->outputs()[0].type)),
        context_(OrThrow(Context::CreateOn(gpu, std::move(executable)))) {}
  Call(const std::string& inputs, const std::string& body, const CompileOptions& options = {},
       int gpu = 0)
      : Call(ProgramOf(inputs, body), CompileForGpu(ProgramOf(inputs, body), options), gpu) {}

  absl::Status Enqueue() { return context_->Enqueue(stream(), given_, {&output_, 1}); }
  CUstream stream() const { return static_cast<CUstream>(caller_.stream().handle); }

  // The third run replays a recording.
  std::string Fault() {
    for (int run = 0; run < 3; ++run) OrThrow(Enqueue());
    return cuda::Fault(caller_.Fetch(output_), program_, inputs_);
  }

 private:
  frontend::Program program_;
  Tensors inputs_;
  Caller caller_;
  std::vector<DeviceTensor> given_;
  DeviceTensor output_;
  std::unique_ptr<Context> context_;
};

const std::string kFactors = "%a: bf16[5,16], %b: bf16[16,8]";
const std::string kLayer = "%p = matmul(x=%a, y=%b); %y = tanh(x=%p); return (%y)";
const std::string kHeads = "%q: f16[2,2,9,16], %k: f16[2,2,21,16], %v: f16[2,2,21,16]";
const std::string kAttend =
    "%y, %l = attention(query=%q, key=%k, value=%v, scale=0.25, is_causal=True";

TEST(Driver, GetsOneGraphLaunchForACallAndNoWaitOrCopy) {
  Call call(kFactors, kLayer);
  ASSERT_EQ(call.Fault(), "");
  const HostCounts& counts = HostDriverCounts();
  const auto read = [&] {
    return Ints{counts.graph_launches, counts.waits, counts.transferred_bytes,
                counts.allocated_bytes};
  };
  Ints expected = read();
  for (int run = 0; run < 10; ++run) OrThrow(call.Enqueue());
  expected[0] += 10;
  expected[2] += 10 * sizeof(runtime::RunState);
  EXPECT_EQ(read(), expected);
}

TEST(Driver, KeepsTheCallersContextCurrent) {
  EXPECT_EQ(Call(kFactors, kLayer, {}, 1).Fault(), "");
  EXPECT_EQ(CurrentHostGpu(), -1);
  const GpuScope scope(1);
  EXPECT_EQ(Call(kHeads, kAttend + "); return (%y)").Fault(), "");
  EXPECT_EQ(CurrentHostGpu(), 1);
}

TEST(Driver, RunsOneExecutableOnTwoGpus) {
  const std::string body =
      "%c = constant(value=bf16[2,1]{1, 2}); %p = matmul(x=%a, y=%c); %y = tanh(x=%p); return (%y)";
  const auto program = [&] { return ProgramOf("%a: bf16[4,2]", body); };
  const auto executable = CompileForGpu(program());
  for (int gpu : {0, 1}) EXPECT_EQ(Call(program(), executable, gpu).Fault(), "");
}

TEST(Driver, RefusesACallInsideTheCallersCapture) {
  Call call(kFactors, kLayer);
  ASSERT_EQ(call.Fault(), "");
  const GpuScope scope(0);
  FRIT_CUDA_CALL(cuStreamBeginCapture, call.stream(), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  EXPECT_THAT(call.Enqueue().message(), HasSubstr("captur"));
  CUgraph graph = nullptr;
  FRIT_CUDA_CALL(cuStreamEndCapture, call.stream(), &graph);
  FRIT_CUDA_CALL(cuGraphDestroy, graph);
  EXPECT_EQ(call.Fault(), "");
}

TEST(Driver, LaunchesEachKernelIfARecordingIsSpoiled) {
  static const auto end = HostDriver().cuStreamEndCapture;
  HostDriver().cuStreamEndCapture = [](CUstream stream, CUgraph* graph) {
    return end(stream, graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  };
  const absl::Cleanup restore = [] { HostDriver().cuStreamEndCapture = end; };
  const int64_t launches = HostDriverCounts().graph_launches;
  EXPECT_EQ(Call(kFactors, kLayer).Fault(), "");
  EXPECT_EQ(HostDriverCounts().graph_launches, launches);
}

TEST(Driver, LoadsPtxWhereAFilesCubinDoesNotFit) {
  static Strings tried;
  static const auto load = HostDriver().cuModuleLoadData;
  HostDriver().cuModuleLoadData = [](CUmodule* module, const void* image) {
    const std::string_view text = static_cast<const char*>(image);
    tried.emplace_back(text.substr(0, text.find('\n')));
    return load(module, image);
  };
  const absl::Cleanup restore = [] { HostDriver().cuModuleLoadData = load; };
  const auto images_for = [](const std::string& arch) {
    const auto program = [] { return ProgramOf("%x: f32[77]", "%y = cos(x=%x); return (%y)"); };
    const std::string path = testing::TempDir() + "/model.fritx";
    OrThrow(CompileToFile(program(), path, {.target = {"cuda", arch}}));
    EXPECT_EQ(Call(program(), OrThrow(LoadCompiledFile(path))).Fault(), "");
    return std::exchange(tried, {});
  };
  EXPECT_THAT(images_for("sm_90a"), ElementsAre("cubin 90"));
  EXPECT_THAT(images_for("sm_80"), ElementsAre("cubin 80", "ptx 80"));
  // On an earlier GPU, only NVRTC can help.
  EXPECT_THAT(images_for("sm_100"), ElementsAre("cubin 100", "cubin 90"));
}

TEST(Libraries, AreNotAskedForWhatTheArchitectureLacks) {
  const auto calls = [](const std::string& arch, const std::string& inputs,
                        const std::string& body) {
    const auto executable = CompileForGpu(ProgramOf(inputs, body), {.target = {"cuda", arch}});
    return std::ranges::count_if(executable->steps(), [](const runtime::Step* step) {
      return step->name.starts_with("cudnn");
    });
  };
  for (const auto& [inputs, body] :
       {std::pair<std::string, std::string>(kHeads, kAttend + "); return (%y)"),
        {"%x: bf16[2,8,6,6], %w: bf16[8,8,3,3]", "%y = conv2d(x=%x, weight=%w); return (%y)"}}) {
    EXPECT_EQ(calls("sm_75", inputs, body), 0);
    EXPECT_EQ(calls("sm_80", inputs, body), 1);
  }
}

TEST(Libraries, GiveWayToGeneratedKernelsWhenTheyDecline) {
  library_doubles.decline = true;
  const absl::Cleanup restore = [] { library_doubles.decline = false; };
  const std::string image = "%x: f16[1,5,6,8], %w: f16[8,8,1,3], %g: f16[1,5,4,8]";
  const std::string backward =
      "%o, %l = attention(query=%q, key=%k, value=%k, scale=0.5); "
      "%a, %y, %c, %d = attention_backward(grad=%q, result=%o, log_sum_exp=%l, query=%q, key=%k, "
      "value=%k, scale=0.5)";
  const std::pair<std::string, std::string> cases[] = {
      {"%a: f16[2,3,24], %b: f16[8,24], %c: f16[8]",
       "%y = aten.linear.default(input=%a, weight=%b, bias=%c)"},
      {image, "%y = conv2d(x=%x, weight=%w, channels_last=True)"},
      // A constant filter has been packed for the library by then.
      {"%x: f16[1,3,4,2]",
       "%w = constant(value=f16[1,2,1,2]{1, 2, 3, 4}); %y = conv2d(x=%x, weight=%w, "
       "channels_last=True)"},
      {image, "%y = conv2d_backward_data(grad=%g, weight=%w, shape=[1,5,6,8], channels_last=True)"},
      {image, "%y = conv2d_backward_filter(grad=%g, x=%x, shape=[8,8,1,3], channels_last=True)"},
      {"%q: f16[1,2,5,8], %k: f16[1,2,7,8]", backward},
  };
  testing::internal::CaptureStderr();
  for (const auto& [inputs, body] : cases)
    EXPECT_EQ(Call(inputs, body + "; return (%y)").Fault(), "") << body;
  const std::string warnings = testing::internal::GetCapturedStderr();
  for (const char* api :
       {"cublaslt_matmul", "cudnn_convolution_forward", "cudnn_convolution_backward_data",
        "cudnn_convolution_backward_filter", "cudnn_attention", "cudnn_attention_backward"})
    EXPECT_THAT(warnings,
                HasSubstr(absl::StrCat("generated kernels replace a call of ", api, ":")));
  // The other pass might get the library's kernel, which drops other weights.
  EXPECT_THAT(
      Guard([] {
        Call(kHeads + ", %s: i64[]", kAttend + ", dropout=0.5, seed=%s); return (%y)").Fault();
      }).message(),
      HasSubstr("attention_dropout"));
}

TEST(Libraries, DoNotAttendWithAnOldCudnn) {
  const size_t version = library_doubles.cudnn_version.exchange(91001);
  const absl::Cleanup restore = [&] { library_doubles.cudnn_version = version; };
  testing::internal::CaptureStderr();
  EXPECT_EQ(Call("%q: f16[1,1,3,8], %k: f16[1,1,4,8], %v: f16[1,1,4,8]", kAttend + "); return (%y)")
                .Fault(),
            "");
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("9.10.2"));
}

TEST(Libraries, TimeAProductOnRequestAndOnlyOnce) {
  const std::string folder = testing::TempDir() + "/timed";
  const auto matmuls = [&](bool autotune) {
    CompileOptions options{.cache_dir = folder};
    options.libraries.autotune = autotune;
    const int64_t before = library_doubles.matmuls;
    EXPECT_EQ(Call("%a: f32[6,11], %b: f32[11,7]", "%y = matmul(x=%a, y=%b); return (%y)", options)
                  .Fault(),
              "");
    return library_doubles.matmuls - before;
  };
  const int64_t untimed = matmuls(false);
  EXPECT_FALSE(std::filesystem::exists(folder));
  EXPECT_GT(matmuls(true), untimed);
  EXPECT_FALSE(std::filesystem::is_empty(folder));
  EXPECT_EQ(matmuls(true), untimed);
}

}  // namespace
}  // namespace frit::cuda
