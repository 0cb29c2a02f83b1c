// How a model holds its weights, seen through a library call that packs one.

#include <sys/mman.h>

#include <filesystem>
#include <set>

#include "frit/hlir/artifacts.h"
#include "frit/hlir/external_api_registry.h"
#include "frit/ir/primitives/views.h"
#include "frit/tests/model_helpers.h"

namespace frit {
namespace {

constexpr int64_t kWidth = 1 << 15;
// With this many rows the library wants the weight in blocks of another size, or as it is, or fails
// once.
constexpr int64_t kOtherBlockRows = 5;
constexpr int64_t kUnpackedRows = 6;
constexpr int64_t kFailingRows = 7;

struct Observations {
  int packs = 0;
  bool has_failed = false;
  // The weight as the last bind saw it, and the memory that runs have read it from.
  const std::byte* constant = nullptr;
  std::set<const std::byte*> read;
} seen;

// Packing transposes the weight, as a matrix with `block` columns.
int64_t PackedPosition(int64_t index, int64_t block) {
  return index % block * (kWidth / block) + index / block;
}

class ScaleKernel : public runtime::Kernel {
 public:
  ScaleKernel(int64_t rows, int64_t block) : rows_(rows), block_(block) {}

  void Run(const runtime::Launch& launch) const override {
    seen.read.insert(launch.buffers[1]);
    const auto floats = [&](int buffer) {
      return reinterpret_cast<float*>(launch.buffers[buffer]);
    };
    for (int64_t index = 0; index < rows_ * kWidth; ++index) {
      floats(2)[index] = floats(0)[index] * floats(1)[PackedPosition(index % kWidth, block_)];
    }
  }

 private:
  int64_t rows_;
  int64_t block_;
};

hlir::BuiltKernel BindScale(const Op& op, const hlir::BuildOptions& options) {
  const int64_t rows = op.result().size(0);
  Require(rows != kFailingRows || std::exchange(seen.has_failed, true),
          "the library is out of order");
  if (rows == kUnpackedRows)
    return {std::make_shared<ScaleKernel>(rows, 1), op.operands(), {}, op.results()};
  const Tensor& weight = DataOf(*op.operand(1).producer());
  seen.constant = weight.data();
  const int64_t block = rows == kOtherBlockRows ? 4 : 2;
  const hlir::Packing packing{
      .bytes = weight.num_bytes(),
      .axes = {{kWidth, 1, {{block, kWidth / block}, {kWidth / block, 1}}}}};
  const Tensor packed = options.artifacts->Packed(weight, packing, [&] {
    ++seen.packs;
    Tensor copy({DType::kU8, {packing.bytes}});
    for (int64_t index = 0; index < kWidth; ++index) {
      copy.data<float>()[PackedPosition(index, block)] = weight.data<float>()[index];
    }
    return copy;
  });
  return {std::make_shared<ScaleKernel>(rows, block), {op.operand(0)}, {packed}, op.results()};
}

const bool kRegistered =
    RegisterOp({.schema = "packed_scale(Tensor x, Tensor weight)",
                .evaluate =
                    [](const Op&, const Tensors& operands, EvaluationState&) {
                      const Tensor y = operands[0].Clone();
                      for (int64_t index = 0; index < y.num_elements(); ++index) {
                        y.data<float>()[index] *= operands[1].data<float>()[index % kWidth];
                      }
                      return Tensors{y};
                    },
                .infer_symbolic =
                    [](const Op& op) { return SymbolicTypes{op.operand(0).symbolic_type()}; }}) &&
    hlir::ExternalApiRegistry::Register("packed_scale", "cpu", "packed_scale") &&
    hlir::ExternalApiRegistry::RegisterBinder("packed_scale", "cpu", BindScale);

// Each program has its own copy of the weight, which a pass folds into yet another.
frontend::Program Scaling() {
  frontend::Program program =
      Parse("symbol rows in [0, 9] hint 2\ngraph(%x: f32[rows,32768]):\nreturn (%x)");
  Module& module = program.module();
  const Value weight = Constant(module, Ramp({kWidth})) * 2;
  module.SetOutputs({Call(module, "packed_scale", {module.body().inputs()[0], weight})}, {{"y"}});
  return program;
}

ModelEntry ScalingEntry(std::string name) {
  return {std::move(name), [](const frontend::LoadOptions& options) {
            return EntryOfProgram(Scaling()).load(options);
          }};
}

bool IsInMemory(const std::byte* page) {
  unsigned char state = 0;
  EXPECT_EQ(mincore(const_cast<std::byte*>(page), 1, &state), 0);
  return (state & 1) != 0;
}

class ModelWeights : public testing::Test {
 protected:
  ModelWeights() { seen = {}; }

  static void Run(const Model& model, const Ints& row_counts, std::string_view entry = "") {
    Session session(model);
    for (int64_t rows : row_counts) ExpectRight(session, Scaling(), {Ramp({rows, kWidth})}, entry);
  }
};

TEST_F(ModelWeights, ArePackedOnceAndNotKeptUnpacked) {
  const Model model = OrThrow(CreateModel(Scaling()));
  Run(model, {2, 1, 3, 4});
  EXPECT_EQ(seen.packs, 1);
  EXPECT_EQ(seen.read.size(), 1);
  EXPECT_FALSE(IsInMemory(seen.constant));
}

TEST_F(ModelWeights, AreSharedByVariantsAndEntries) {
  const Model model =
      OrThrow(CreateModel({ScalingEntry("a"), ScalingEntry("b")}, {.exact_shapes = true}));
  Run(model, {1, 2}, "a");
  Run(model, {3}, "b");
  EXPECT_EQ(model.compilations(), 3);
  EXPECT_EQ(seen.read.size(), 1);
}

TEST_F(ModelWeights, AreUnpackedForAShapeThatNeedsThem) {
  for (int64_t rows : {kOtherBlockRows, kUnpackedRows}) {
    const Model model = OrThrow(CreateModel(Scaling()));
    Run(model, {2, rows, 3});
    EXPECT_EQ(model.compilations(), 1);
    OrThrow(model.Save(TemporaryFile("scaling.fritx")));
    Run(OrThrow(LoadCompiledModel(TemporaryFile("scaling.fritx"))), {rows, 3});
  }
}

TEST_F(ModelWeights, AreStoredOnce) {
  const std::string path = TemporaryFile("scaling.fritx");
  OrThrow(OrThrow(CreateModel({ScalingEntry("a"), ScalingEntry("b")})).Save(path));
  EXPECT_LT(std::filesystem::file_size(path), kWidth * 4 * 1.1);
  seen = {};
  const Model model = OrThrow(LoadCompiledModel(path));
  Run(model, {1, 0, 9}, "a");
  Run(model, {3}, "b");
  EXPECT_EQ(seen.packs, 0);
  EXPECT_EQ(seen.read.size(), 1);
  EXPECT_FALSE(IsInMemory(seen.constant));
}

TEST_F(ModelWeights, AShapeThatCannotBeBoundIsCompiledWithAWarning) {
  std::string warnings;
  const Model model =
      OrThrow(CreateModel(Scaling(), {.warn = [&](std::string_view text) { warnings += text; }}));
  Run(model, {2, kFailingRows, 3, kFailingRows});
  EXPECT_EQ(model.compilations(), 2);
  EXPECT_NE(warnings.find("the library is out of order"), std::string::npos) << warnings;
  EXPECT_EQ(seen.read.size(), 1);
}

}  // namespace
}  // namespace frit
