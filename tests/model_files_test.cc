// Models' sources and files, and what happens to a model in a process. These hold on any target.

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <thread>

#include "frit/compiler/file_writer.h"
#include "frit/ir/io/files.h"
#include "frit/ir/io/safetensors.h"
#include "frit/ir/primitives/primitives.h"
#include "frit/ir/process/interruption.h"
#include "frit/tests/model_helpers.h"

namespace frit {
namespace {

constexpr char kRows[] = R"(
  symbol rows in [1, 64] hint 4
  graph(%x: f32[rows,3]):
    %w = constant(value=f32[3,2]{1,2,3,4,5,6})
    %h = matmul(x=%x, y=%w)
    %y = aten.softmax.int(self=%h, dim=0)
    return (%y))";

int VersionOf(const std::string& path) { return OrThrow(MappedFile::Open(path)).contents()[8]; }

// It has one program for fewer than 10 rows, and another for more.
ModelEntry Branching() {
  return {.load = [](const frontend::LoadOptions& options) -> absl::StatusOr<frontend::Program> {
    absl::StatusOr<frontend::Program> program = EntryOfProgram(Parse(kRows)).load(options);
    if (!program.ok()) return program;
    Module& module = program->module();
    const GuardCause cause(GuardCause::kOp, "branch", "model.py:3");
    if (module.body().inputs()[0].dim(0) >= 10)
      module.body().SetResults({-module.body().results()[0]});
    return program;
  }};
}

TEST(ModelSources, AFileIsReadOnce) {
  const std::string path = TemporaryFile("rows.frit");
  OrThrow(WriteFileAtomically(path, kRows));
  Session session(OrThrow(CreateModel(path)));
  OrThrow(WriteFileAtomically(path, "gone"));
  for (int64_t rows : {1, 9}) ExpectRight(session, Parse(kRows), {Ramp({rows, 3})});
  EXPECT_EQ(session.model().compilations(), 1);
}

TEST(ModelSources, AFixedProgramIsImportedOnce) {
  int imports = 0;
  const auto load = [&](const frontend::LoadOptions&) {
    ++imports;
    return Parse(
        "graph(%a: f32[2], %b: f32[2]):\n%y = aten.sub.Tensor(self=%a, other=%b)\nreturn (%y)");
  };
  Session session(OrThrow(CreateModel(
      {{.load = load, .input_names = {{"b", "unused", "a"}}, .has_symbolic_inputs = false}})));
  EXPECT_EQ(OrThrow(session.model().Signature()).inputs.size(), 2);
  const Tensors outputs = OrThrow(OrThrow(session.model().BindAtHints())->AllocateOutputs());
  const TensorType type{DType::kF32, {2}};
  OrThrow(session.Run(Tensors{Tensor::Full(type, 1), Tensor(), Tensor::Full(type, 5)}, outputs));
  EXPECT_EQ(outputs[0], Tensor::Full(type, 4));
  ExpectError(session.Run({{"a", Ramp({3})}, {"b", Ramp({2})}}).status(),
              "input 'a' must be f32[2], not f32[3]");
  EXPECT_EQ(imports, 1);
}

TEST(ModelSources, AValueThatIsCompiledInIsCopied) {
  const auto load = [](const frontend::LoadOptions& options) {
    options.on_value_needed("k");
    frontend::Program program = Parse("graph(%k: i64[]):\nreturn (%k)");
    program.module().body().SetResults({Constant(program.module(), options.input_values.at("k"))});
    return program;
  };
  Session session(OrThrow(CreateModel({{.load = load, .input_names = {{"k"}}}})));
  Tensor k = Int(0);
  for (int64_t value : {3, 4, 3}) {
    k.Set(0, value);
    EXPECT_EQ(OrThrow(session.Run({{"k", k}})).begin()->second, Int(value));
  }
  k.Set(0, 9);
  EXPECT_EQ(OrThrow(session.Run({{"k", Int(3)}})).begin()->second, Int(3));
  EXPECT_EQ(session.model().compilations(), 2);
}

TEST(ModelSources, EntriesMustAgreeOnTheirState) {
  const auto counter = [](std::string name, std::string_view first) {
    return EntryOfText(std::move(name),
                       absl::StrCat("graph(%x: f32[]):\n%n = parameter(names=[\"n\"], value=f32[]{",
                                    first, "})\nassign(parameter=%n, value=%x)\nreturn (%n)"));
  };
  ExpectError(CreateModel({counter("a", "0"), counter("b", "1")}).status(),
              "different first values");
  ExpectError(CreateModel({counter("a", "0"), counter("a", "0")}).status(),
              "two entries are named 'a'");
}

TEST(ModelFiles, HaveTheOldestVersionThatHoldsThem) {
  const std::string path = TemporaryFile("version.fritx");
  const auto shape_in_file = [&] {
    return OrThrow(LoadCompiledFile(path))->inputs()[0].type.shape;
  };
  OrThrow(CompileToFile(Parse(kRows), path));
  EXPECT_EQ(VersionOf(path), 2);
  EXPECT_EQ(shape_in_file(), (Shape{4, 3}));
  Session session(OrThrow(LoadCompiledModel(path)));
  ExpectRight(session, Parse(kRows), {Ramp({4, 3})});
  ExpectError(session.Run({{"x", Ramp({5, 3})}}).status(),
              "input 'x' must be f32[4,3], not f32[5,3]");
  ExpectError(session.model().Save(TemporaryFile("again.fritx")), "copy that");

  for (const bool is_exact : {true, false}) {
    const Model model = OrThrow(CreateModel(Parse(kRows), {.exact_shapes = is_exact}));
    OrThrow(model.BindAtHints());
    OrThrow(model.Save(path, {{"main", {{"x", Ramp({7, 3})}}}}));
    EXPECT_EQ(VersionOf(path), is_exact ? 2 : 3);
    EXPECT_EQ(shape_in_file(), (Shape{7, 3}));
  }
}

TEST(ModelFiles, RefuseACallWithItsGuardAndSayWhenSaved) {
  const std::string path = TemporaryFile("guarded.fritx");
  std::string warnings;
  const Model model = OrThrow(
      CreateModel({Branching()}, {.warn = [&](std::string_view text) { warnings += text; }}));
  OrThrow(model.Save(path));
  constexpr std::string_view kReason =
      "rows is 64, which fails the guard rows <= 9 from branch at model.py:3";
  EXPECT_NE(warnings.find(kReason), std::string::npos) << warnings;
  const NamedTensors large = {{"x", Ramp({64, 3})}};
  ExpectError(Session(OrThrow(LoadCompiledModel(path))).Run(large).status(), kReason);

  // A variant that a call has needed is saved too, and outlasts a refit.
  OrThrow(Session(model).Run({{"x", Ramp({2, 3})}}));
  const NamedTensors expected = OrThrow(Session(model).Run(large));
  warnings.clear();
  OrThrow(model.Save(path));
  EXPECT_EQ(warnings, "");
  fritx::LoadedFile file(path);
  compiler::Refit(file, path, {});
  EXPECT_EQ(OrThrow(Session(OrThrow(LoadCompiledModel(path))).Run(large)), expected);
}

TEST(ModelFiles, RunAnyShapeWithOnlyTheRuntime) {
  const std::string path = TemporaryFile("deployed.fritx");
  const std::string tensors = TemporaryFile("tensors.safetensors");
  Session session(OrThrow(CreateModel(Parse(kRows))));
  OrThrow(session.model().Save(path));
  for (int64_t rows : {1, 61}) {
    const NamedTensors inputs = {{"x", Ramp({rows, 3})}};
    OrThrow(WriteSafetensors(tensors, inputs));
    ASSERT_EQ(std::system(absl::StrCat("tests/run_without_compiler ", path, " ", tensors).c_str()),
              0);
    EXPECT_EQ(FindMismatch(OrThrow(ReadSafetensors(tensors)).at("y"),
                           OrThrow(session.Run(inputs)).at("y"), {.rtol = 1e-5}),
              std::nullopt);
  }
}

// Its first import lasts until it is released.
class SlowImport : public testing::Test {
 protected:
  SlowImport() {
    while (!has_begun_) std::this_thread::yield();
  }
  ~SlowImport() override {
    is_released_ = true;
    compiling_.join();
  }

  absl::StatusOr<frontend::Program> Load(const frontend::LoadOptions& options) {
    for (const bool is_first = !has_begun_.exchange(true); is_first && !is_released_;) {
      CheckInterruption();
      std::this_thread::yield();
    }
    return EntryOfProgram(Parse(kRows)).load(options);
  }

  std::atomic<bool> has_begun_ = false;
  std::atomic<bool> is_released_ = false;
  const Model model_ = OrThrow(
      CreateModel({{.load = [this](const frontend::LoadOptions& options) { return Load(options); },
                    .input_names = {{"x"}}}}));
  std::thread compiling_{[this] { OrThrow(model_.BindAtHints()); }};
};

TEST_F(SlowImport, WaitingForItCanBeInterrupted) {
  const auto stop = [] { return true; };
  const Interruption interruption(stop);
  EXPECT_TRUE(absl::IsCancelled(model_.BindAtHints().status()));
}

TEST_F(SlowImport, AForkedChildDoesNotWaitForIt) {
  const pid_t child = fork();
  if (child == 0) _exit(Session(model_).Run({{"x", Ramp({2, 3})}}).ok() ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace frit
