// The CPU target on machines unlike this one: with many more threads, or with other caches.

#include <string>
#include <vector>

#include "frit/compiler/compiled_file.h"
#include "frit/compiler/fritx/recorder.h"
#include "frit/compiler/plan/built_graph.h"
#include "frit/ir/reference/evaluate.h"
#include "frit/runtime/machine.h"
#include "frit/tests/library_calls.h"
#include "gmock/gmock.h"

namespace frit {
namespace {

using Caches = runtime::Machine::Caches;

constexpr Caches kTinyCaches{8 << 10, 32 << 10, 64 << 10};
constexpr Caches kHugeCaches{256 << 10, 16 << 20, 512 << 20};

// Generated kernels of each kind of schedule, and the precompiled routines.
std::vector<frontend::Program> ProgramsWithoutLibraries() {
  const std::pair<std::string_view, std::string_view> texts[] = {
      {"%x: f32[701,1003]", "%y = aten.gelu.default(self=%x)"},
      {"%x: f32[701,1003]", "%y = aten.softmax.int(self=%x, dim=1)"},
      {"%x: f32[37,9001]", "%y = aten.softmax.int(self=%x, dim=1)"},
      {"%x: f32[301,2003]", "%y = aten.sum.dim_IntList(self=%x, dim=[0])"},
      {"%x: f32[701,1003]", "%y = aten.sum.default(self=%x)"},
      {"%x: f32[701,1003]", "%t = aten.t.default(self=%x)\n%y = exp(x=%t)"},
      {"%x: f64[250,70], %k: f64[70,260]", "%y = matmul(x=%x, y=%k)"},
      {"%x: f32[701,1003]", "%y = aten.cumsum.default(self=%x, dim=1)"},
      {"%x: f32[701,1003]", "%y, %i = aten.cummax.default(self=%x, dim=0)"},
      {"%x: f32[701,1003]", "%y, %i = aten.topk.default(self=%x, k=9)"},
      {"%x: f32[301,503]",
       "%i = aten.argsort.default(self=%x, dim=1)\n"
       "%y = aten.scatter_add.default(self=%x, dim=1, index=%i, src=%x)"},
      {"%x: f32[301,503], %k: f32[301]",
       "%i = aten.argsort.default(self=%k, dim=0)\n"
       "%y = aten.index_add.default(self=%x, dim=0, index=%i, source=%x)"}};
  std::vector<frontend::Program> programs;
  for (const auto& [inputs, lines] : texts) programs.push_back(ParseWithWeights(inputs, lines));
  return programs;
}

Tensor ResultOf(const std::shared_ptr<const runtime::Executable>& executable,
                const frontend::Program& program) {
  const Tensors outputs = OrThrow(executable->AllocateOutputs());
  const auto context = OrThrow(runtime::Context::Create(executable));
  OrThrow(context->Run(SeededInputs(program.module()), outputs));
  return outputs[0];
}

void ExpectRightOnLargePools(const frontend::Program& program, const LibraryCall* call) {
  const Module& module = program.module();
  const Tensor expected = Evaluate(module, SeededInputs(module))[0];
  for (int threads : {16, 64}) {
    SCOPED_TRACE(absl::StrCat(PrintModule(module).substr(0, 300), "\non ", threads, " threads"));
    const auto executable = OrThrow(Compile(program, {.pool = runtime::SharedThreadPool(threads)}));
    EXPECT_TRUE(call == nullptr || call->IsIn(*executable));
    EXPECT_EQ(FindMismatch(ResultOf(executable, program), expected, ToleranceFor(module)),
              std::nullopt);
  }
}

TEST(LargePools, RunGeneratedKernels) {
  for (const frontend::Program& program : ProgramsWithoutLibraries()) {
    ExpectRightOnLargePools(program, nullptr);
  }
}

TEST(LargePools, RunEveryLibraryCall) {
  for (const LibraryCall& call : kLibraryCalls) ExpectRightOnLargePools(call.program(), &call);
}

TEST(LargePools, GiveTheBitsOfOneThread) {
  std::vector<frontend::Program> programs = ProgramsWithoutLibraries();
  for (const LibraryCall& call : kLibraryCalls) {
    // oneDNN divides its sums by the number of threads.
    if (!call.api.starts_with("onednn_")) programs.push_back(call.program());
  }
  for (const frontend::Program& program : programs) {
    const auto result_on = [&](int threads) {
      return ResultOf(OrThrow(Compile(program, {.pool = runtime::SharedThreadPool(threads)})),
                      program);
    };
    const Tensor expected = result_on(1);
    for (int threads : {3, 64}) {
      EXPECT_TRUE(result_on(threads) == expected)
          << PrintModule(program.module()).substr(0, 300) << "\non " << threads << " threads";
    }
  }
}

// What `CompileToFile` would write on a machine with these caches.
fritx::Contents CompiledFor(const Caches& caches, const frontend::Program& program) {
  const hlir::Graph graph =
      OrThrow(passes::Optimize(program, {}, {}, passes::DefaultInferenceOptimizeOptions({})));
  runtime::Machine machine = runtime::ThisMachine();
  machine.caches = caches;
  fritx::Recorder recorder(*hlir::NoArtifacts());
  const hlir::BuildOptions build{
      .pool = runtime::SharedThreadPool(), .artifacts = &recorder.artifacts(), .machine = &machine};
  const std::string stored = recorder.Add(compiler::BuiltGraph(graph, build));
  return std::move(recorder).Finish({{.variants = {{stored}}}}, build);
}

class OtherCaches : public testing::Test {
 protected:
  std::shared_ptr<const runtime::Executable> Load() {
    return OrThrow(
        LoadCompiledFile(path_, {.warn = [&](std::string_view text) { warnings_ += text; }}));
  }

  const std::string path_ = testing::TempDir() + "/other.fritx";
  std::string warnings_;
};

TEST_F(OtherCaches, AFileLoadsWithNothingRemadeAndGivesTheSameBits) {
  std::vector<frontend::Program> programs = ProgramsWithoutLibraries();
  for (const LibraryCall& call : kLibraryCalls) programs.push_back(call.program());
  for (const frontend::Program& program : programs) {
    const Tensor expected = ResultOf(OrThrow(Compile(program)), program);
    for (const Caches& caches : {kTinyCaches, kHugeCaches}) {
      fritx::WriteContents(path_, CompiledFor(caches, program));
      EXPECT_TRUE(ResultOf(Load(), program) == expected)
          << PrintModule(program.module()).substr(0, 300);
    }
  }
  EXPECT_EQ(warnings_, "");
}

TEST_F(OtherCaches, TheRecordedSizesDecideWhichKernelsAreAskedFor) {
  fritx::Contents contents = CompiledFor(kTinyCaches, ProgramsWithoutLibraries()[0]);
  contents.caches = runtime::ThisMachine().caches;
  fritx::WriteContents(path_, contents);
  Load();
  EXPECT_THAT(warnings_, testing::HasSubstr("1 kernels were generated"));
}

TEST_F(OtherCaches, AFileRecordsThoseOfTheMachineThatWroteIt) {
  OrThrow(CompileToFile(kLibraryCalls[0].program(), path_));
  EXPECT_EQ(fritx::ReadContents(path_).caches, runtime::ThisMachine().caches);
}

TEST_F(OtherCaches, AFileOfVersion1WasTunedForFixedSizes) {
  EXPECT_EQ(fritx::ReadContents("tests/models/stored/version1.fritx").caches,
            (Caches{48 << 10, 1 << 20, 32 << 20}));
}

TEST_F(OtherCaches, ImpossibleSizesAreRefused) {
  fritx::Contents contents = CompiledFor(kTinyCaches, kLibraryCalls[0].program());
  contents.caches.l2 = 0;
  fritx::WriteContents(path_, contents);
  ExpectError(LoadCompiledFile(path_).status(), "other.fritx: 'caches' is [8192,0,65536]");
}

}  // namespace
}  // namespace frit
