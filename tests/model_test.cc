// Models and sessions, on every target.

#include <thread>

#include "frit/frontend/builder.h"
#include "frit/tests/model_helpers.h"

namespace frit {
namespace {

constexpr char kEncoder[] = R"(
  symbol batch in [0, 8] hint 2
  symbol seq in [1, 100] hint 5
  graph(%x: f32[batch,seq,4]):
    %w = constant(value=f32[4,4]{1,2,3,4, -1,0,1,0, 2,2,-2,0, 0,1,0,3})
    %h = aten.matmul.default(self=%x, other=%w)
    %p = aten.softmax.int(self=%h, dim=1)
    %last = aten.select.int(self=%h, dim=1, index=-1)
    %zeros = aten.zeros_like.default(self=%x)
    return (%p, %last, %zeros))";

// `late` picks from three rows after the cache has been written.
constexpr char kAppend[] = R"(
  symbol n in [0, 8] hint 3
  graph(%rows: i64[n], %x: f32[n,2], %late: i64[]):
    %cache = parameter(names=["cache"], value=f32[8,2]{0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15})
    %total = parameter(names=["total"], value=f32[2]{1, 2})
    %next = scatter(x=%cache, indices=[%rows], axes=[0], updates=%x)
    %sum = aten.sum.dim_IntList(self=%next, dim=[0])
    %three = constant(value=f32[3,2]{1,2,3,4,5,6})
    %scaled = aten.mul.Tensor(self=%three, other=%sum)
    %picked = gather(x=%scaled, indices=[%late], axes=[0])
    %swapped = aten.flip.default(self=%total, dims=[0])
    %new_total = aten.add.Tensor(self=%swapped, other=%sum)
    assign(parameter=%cache, value=%next)
    assign(parameter=%total, value=%new_total)
    return (%picked))";

constexpr char kRead[] = R"(
  graph(%x: f32[m,2]):
    %total = parameter(names=["total"], value=f32[2]{1, 2})
    %y = aten.mul.Tensor(self=%x, other=%total)
    return (%y))";

Tensors Appending(const Ints& rows, int64_t late = 1) {
  const int64_t count = std::ssize(rows);
  return {Tensor::FromInts({DType::kI64, {count}}, rows), Ramp({count, 2}), Int(late)};
}

class ModelTest : public TargetTest {
 protected:
  static ModelOptions Options() { return {.compile = {.target = {GetParam()}}}; }
  static Model Create(std::string_view text, ModelOptions options = Options()) {
    return OrThrow(CreateModel(Parse(text), std::move(options)));
  }
  static Model AppendAndRead() {
    return OrThrow(
        CreateModel({EntryOfText("read", kRead), EntryOfText("append", kAppend)}, Options()));
  }
  static Model Reloaded(const Model& model) {
    const std::string path = TemporaryFile("model.fritx");
    OrThrow(model.Save(path));
    return OrThrow(
        LoadCompiledModel(path, {.warn = [](std::string_view text) { ADD_FAILURE() << text; }}));
  }

  static void ExpectOneState(const Model& model) {
    Session session(model);
    EvaluationState state;
    const auto append = [&](const Ints& rows) {
      ExpectRight(session, Parse(kAppend), Appending(rows), state, "append");
    };
    const auto read = [&](int64_t rows) {
      ExpectRight(session, Parse(kRead), {Ramp({rows, 2})}, state, "read");
    };
    read(3);
    // Three calls at one shape let a device record and replay them, with the copies either way
    // round.
    for (int round = 0; round < 3; ++round) {
      append({1, 4, 2});
      read(3);
      append({7});
      append({});
      read(50 + 1000 * round);
    }
  }
};

TEST_P(ModelTest, CompilesOnceForEveryShape) {
  const Model model = Create(kEncoder);
  EXPECT_EQ(ToString(OrThrow(model.Signature()).outputs[1].type), "f32[batch,4]");
  EXPECT_EQ(model.compilations(), 0);
  Session session(model);
  for (const Shape& shape : {Shape{1, 1, 4}, {3, 3, 4}, {8, 37, 4}, {1, 100, 4}, {3, 3, 4}}) {
    ExpectRight(session, Parse(kEncoder), {Ramp(shape)});
  }
  EXPECT_EQ(model.compilations(), 1);
  EXPECT_EQ(model.binds(), 4);
}

TEST_P(ModelTest, AFailedGuardCompilesAnotherVariant) {
  const Model model = Create(kEncoder);
  Session session(model);
  for (const Shape& shape : {Shape{2, 5, 4}, {0, 3, 4}, {4, 2, 4}, {0, 9, 4}}) {
    ExpectRight(session, Parse(kEncoder), {Ramp(shape)});
  }
  EXPECT_EQ(model.compilations(), 2);
  EXPECT_EQ(OrThrow(model.Variants()).size(), 2);
}

TEST_P(ModelTest, ASizeThatAGuardSimplifiedIsNotReusedWithoutIt) {
  frontend::Builder builder;
  const Size n = builder.Symbol({"n", 4});
  const Value x = builder.Input("x", {DType::kF32, {n}});
  const Value count = builder.Call("size_value", {{"size", Min(n, 1)}});
  Session session(OrThrow(CreateModel(OrThrow(builder.Build({x, count})),
                                      {.compile = {.target = Target{GetParam()}}})));
  EXPECT_TRUE(session.Run({{"x", Ramp({3})}}).ok());
  ExpectError(session.Run({{"x", Ramp({0})}}).status(), "fails the guard n >= 1");
}

TEST_P(ModelTest, RefusesWhatTheModelDoesNotDeclare) {
  const Model model = Create(kEncoder);
  Session session(model);
  for (int round = 0; round < 2; ++round) {
    ExpectError(session.Run({{"x", Ramp({1, 101, 4})}}).status(),
                "seq is 101, but the model declares seq <= 100");
    ExpectError(session.Run({{"x", Ramp({1, 2, 3})}}).status(),
                "input 'x' must be f32[batch,seq,4], not f32[1,2,3]");
    ExpectError(session.Run({}).status(), "input 'x' is missing");
    ExpectError(session.Run({{"y", Ramp({1})}}).status(),
                "no input is named 'y'; the inputs are (x)");
    ExpectError(session.Run({}, "other").status(),
                "no entry is named 'other'; the entries are (main)");
    ExpectError(session.Bind({}).status(), "expected 1 inputs, not 0");
    EXPECT_EQ(model.compilations(), round);
    ExpectRight(session, Parse(kEncoder), {Ramp({2, 2, 4})});
  }
}

TEST_P(ModelTest, KeepsTheLatestExactShapes) {
  ModelOptions options = Options();
  options.exact_shapes = true;
  options.most_variants = 2;
  const Model model = Create(kRead, options);
  Session session(model);
  for (int64_t rows : {1, 2, 1, 3, 1, 2}) ExpectRight(session, Parse(kRead), {Ramp({rows, 2})});
  EXPECT_EQ(model.compilations(), 4);
  const std::vector<ModelSignature> variants = OrThrow(model.Variants());
  ASSERT_EQ(variants.size(), 2);
  EXPECT_EQ(ToString(variants[0].inputs[0].type), "f32[1,2]");
  EXPECT_TRUE(variants[0].symbols->list().empty());
}

TEST_P(ModelTest, AnInputsValueMayGiveASize) {
  constexpr char kCount[] = R"(
    symbol n in [1, 50] hint 3 of %count
    graph(%count: i64[]):
      %y = arange(size=n)
      return (%y))";
  for (const bool is_exact : {false, true}) {
    ModelOptions options = Options();
    options.exact_shapes = is_exact;
    const Model model = Create(kCount, options);
    Session session(model);
    for (int64_t count : {4, 9, 4}) ExpectRight(session, Parse(kCount), {Int(count)});
    EXPECT_EQ(model.compilations(), is_exact ? 2 : 1);
    Session loaded(Reloaded(model));
    for (int64_t count : {9, 4}) ExpectRight(loaded, Parse(kCount), {Int(count)});
    const absl::Status other = loaded.Run({{"count", Int(5)}}).status();
    is_exact ? ExpectError(other, "input 'count' must be 4, as it was") : OrThrow(other);
  }
}

TEST_P(ModelTest, ShapesAndEntriesShareOneState) {
  const Model model = AppendAndRead();
  ExpectOneState(model);
  EXPECT_EQ(model.compilations(), 3);
}

TEST_P(ModelTest, AFailedRunAtAnyShapeLeavesTheState) {
  Session session(Create(kAppend));
  EvaluationState state;
  for (const Ints& rows : {Ints{1, 4, 2}, {6}, {0, 1, 2, 3, 4, 5, 7}}) {
    const Tensors failing = Appending(rows, 3);
    const Tensors outputs = OrThrow(OrThrow(session.Bind(failing))->AllocateOutputs());
    const Tensor before = OrThrow(session.GetParameter("cache"));
    ExpectError(session.Run(failing, outputs), "out of range");
    EXPECT_EQ(OrThrow(session.GetParameter("cache")), before);
    ExpectRight(session, Parse(kAppend), Appending(rows), state);
  }
}

TEST_P(ModelTest, ParametersAndTheCounterCanBeSetBeforeAnyCall) {
  const Model model = AppendAndRead();
  Session session(model);
  EXPECT_EQ(OrThrow(session.GetParameter("total")).ToDoubles(), (Floats{1, 2}));
  ExpectError(session.SetParameter("total", Ramp({3})), "must be f32[2], not f32[3]");
  ExpectError(session.GetParameter("w").status(), "assigns no parameter named 'w'");
  EvaluationState state;
  state.parameters = {{"total", Ramp({2})}, {"cache", Ramp({8, 2})}};
  for (const auto& [name, value] : state.parameters) OrThrow(session.SetParameter(name, value));
  session.set_random_counter(77);
  EXPECT_EQ(model.compilations(), 0);
  OrThrow(session.Bind(Tensors{Ramp({2, 2})}));
  EXPECT_EQ(session.random_counter(), 77);
  ExpectRight(session, Parse(kRead), {Ramp({2, 2})}, state, "read");
  ExpectRight(session, Parse(kAppend), Appending({3}), state, "append");
  EXPECT_EQ(OrThrow(Session(model).GetParameter("total")).ToDoubles(), (Floats{1, 2}));
}

TEST_P(ModelTest, AStateThatIsFoundLateIsNoLongerAConstant) {
  ModelEntry late = EntryOfText("append", kAppend);
  late.input_names = {"rows", "x", "late"};
  late.load = [load = late.load](const frontend::LoadOptions& options) {
    return options.input_types.empty() ? absl::InvalidArgumentError("needs a call") : load(options);
  };
  ExpectOneState(OrThrow(CreateModel({EntryOfText("read", kRead), late}, Options())));
}

TEST_P(ModelTest, ThreadsShareOneCompilation) {
  const Model model = Create(kEncoder);
  std::vector<std::thread> threads;
  for (int64_t batch = 1; batch <= 4; ++batch) {
    threads.emplace_back([&model, batch] {
      Session session(model);
      const frontend::Program program = Parse(kEncoder);
      for (int64_t seq = 1; seq <= 20; ++seq)
        ExpectRight(session, program, {Ramp({batch, seq, 4})});
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(model.compilations(), 1);
}

TEST_P(ModelTest, TheCheckPinsNothing) {
  ModelOptions options = Options();
  std::string last_stage;
  options.compile.check = {.on_agreement = [&](std::string_view stage) { last_stage = stage; }};
  const Model model = Create(kEncoder, options);
  Session session(model);
  for (int64_t seq : {3, 7}) ExpectRight(session, Parse(kEncoder), {Ramp({2, seq, 4})});
  EXPECT_EQ(last_stage, "the executable");
  EXPECT_EQ(model.compilations(), 1);
}

TEST_P(ModelTest, AFileServesItsWholeRange) {
  Session session(Reloaded(Create(kEncoder)));
  for (const Shape& shape : {Shape{1, 1, 4}, {0, 1, 4}, {0, 7, 4}, {8, 100, 4}, {2, 5, 4}}) {
    ExpectRight(session, Parse(kEncoder), {Ramp(shape)});
  }
  EXPECT_EQ(session.model().compilations(), 0);
  ExpectError(session.Run({{"x", Ramp({9, 1, 4})}}).status(),
              "batch is 9, but the model declares batch <= 8");
}

TEST_P(ModelTest, AFilesEntriesShareOneState) {
  const Model model = Reloaded(AppendAndRead());
  EXPECT_EQ(model.entries(), (Strings{"read", "append"}));
  ExpectOneState(model);
}

INSTANTIATE_TEST_SUITE_P(Targets, ModelTest, EveryTarget(), TargetName);

}  // namespace
}  // namespace frit
