// One set of cases, for the libraries' doubles and for a GPU.

#include <gtest/gtest.h>

#include <cmath>
#include <thread>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/substitute.h"
#include "frit/backends/cuda/driver/device.h"
#include "frit/backends/cuda/libraries/pipeline.h"
#include "frit/compiler/compile.h"
#include "frit/hlir/builtin_apis.h"
#include "frit/ir/reference/compare.h"
#include "frit/ir/reference/evaluate.h"
#include "frit/ir/tensor/elements.h"
#include "frit/ir/text/text.h"
#include "frit/passes/support.h"

namespace frit::cuda {
namespace {

// It generates no kernel, so that a wrong result is the libraries' fault.
class LibrariesOnly : public hlir::Backend {
  Strings PassesAt(hlir::PipelinePoint point, bool inference) const override {
    if (point == hlir::PipelinePoint::kBeforeFusion) return {"RunTheRestOnTheHost"};
    return LibraryPassesAt(point, inference);
  }
  bool KeepsWhole(const Op& composite) const override { return LibraryKeepsWhole(composite); }
  bool Accepts(const hlir::Group&, const Target&) const override { return false; }
  std::vector<hlir::BuiltKernel> Build(const std::vector<hlir::Group>&,
                                       const hlir::BuildOptions&) const override {
    return {};
  }
  std::shared_ptr<runtime::Device> device() const override { return GpuDevice(); }
};

// Reshapes and slices along the first axis stay, to become views.
bool RunOnTheHost(Op& op, Rewriter&) {
  const bool is_view = op.Is(kReshape) || (op.Is(kSlice) && op.result().rank() == 1);
  if (op.is_custom_call() || hlir::IsData(op) || is_view) return false;
  op.set_api(std::string(hlir::kHostReferenceApi));
  return true;
}

const bool kRegistered =
    hlir::RegisterBackend("cuda", std::make_unique<LibrariesOnly>()) &&
    passes::RegisterRule("RunTheRestOnTheHost", passes::PassKind::kGraph, "", RunOnTheHost);

struct Case {
  // `T` stands for each dtype. Inputs named `k…` become constants. The last value is `%y`.
  std::string inputs;
  std::string body;
  // The kernels, in order, with "host" for each run of the others.
  std::string kernels;
  Strings dtypes = {"f16", "bf16", "f32", "f64"};
};

const Strings kHalves = {"f16", "bf16"};
const Strings kSingle = {"f32"};

std::unique_ptr<Module> Parse(const Case& test, const std::string& dtype) {
  return OrThrow(ParseModule(absl::StrReplaceAll(
      absl::StrCat("graph(", test.inputs, "):\n  ", test.body, "\n  return (%y)\n"),
      {{": T[", ": " + dtype + "["}, {"; ", "\n  "}})));
}

class Compiled {
 public:
  Compiled(const Case& test, const std::string& dtype, bool allow_tf32 = false)
      : module_(Parse(test, dtype)), inputs_(SeededInputs(*module_)) {
    for (Value input : module_->body().inputs()) {
      if (!input.name().starts_with("k")) continue;
      const InsertionScope scope(module_->body().first_op());
      input.ReplaceAllUsesWith(Constant(*module_, inputs_[input.index()]));
    }
    executable_ = OrThrow(Compile(frontend::Program(module_->Clone()),
                                  {.target = {"cuda"},
                                   .optimize = passes::DefaultInferenceOptimizeOptions({"cuda"}),
                                   .allow_tf32 = allow_tf32}));
  }

  std::string Kernels() const {
    Strings names;
    for (const runtime::Step* step : executable_->steps()) {
      const std::string name =
          step->is_replayable ? step->name.substr(0, step->name.find(' ')) : "host";
      if (!name.starts_with("cu") && name != "host") continue;
      if (name != "host" || names.empty() || names.back() != name) names.push_back(name);
    }
    return absl::StrReplaceAll(absl::StrJoin(names, " "),
                               {{"cublaslt_", ""}, {"cudnn_", ""}, {"convolution_", ""}});
  }

  const Tensor& input(size_t index) const { return inputs_[index]; }

  void SetInput(size_t input, int64_t first, int64_t count, double value) {
    const Tensor& tensor = inputs_[input];
    for (int64_t index = first; index < first + count; ++index) {
      StoreScalar(value, tensor.dtype(), tensor.data() + index * ByteWidth(tensor.dtype()));
    }
  }

  // The first run launches each kernel, the second records them, and the third replays that.
  Tensor Run() const {
    const auto context = OrThrow(runtime::Context::Create(executable_));
    Tensors results;
    for (int run = 0; run < 3; ++run) {
      const Tensors outputs = OrThrow(executable_->AllocateOutputs());
      OrThrow(context->Run(inputs_, outputs));
      results.push_back(outputs[0]);
      Require(results[run] == results[0], "run ", run, " gave other bits than the first");
    }
    return results[0];
  }

  std::string Fault() const {
    const absl::StatusOr<std::string> fault = Guard([&] {
      return FindMismatch(Run(), Evaluate(*module_, inputs_)[0], ToleranceFor(*module_))
          .value_or("");
    });
    return fault.value_or(fault.status().ToString());
  }

 private:
  std::unique_ptr<Module> module_;
  Tensors inputs_;
  std::shared_ptr<const runtime::Executable> executable_;
};

void ExpectRight(const std::vector<Case>& cases, const std::function<void(Compiled&)>& edit = {}) {
  for (const Case& test : cases) {
    for (const std::string& dtype : test.dtypes) {
      SCOPED_TRACE(absl::StrCat(dtype, ": ", test.inputs, ": ", test.body));
      const absl::Status status = Guard([&] {
        Compiled compiled(test, dtype);
        if (edit) edit(compiled);
        EXPECT_EQ(compiled.Kernels(), test.kernels);
        EXPECT_EQ(compiled.Fault(), "");
      });
      EXPECT_EQ(status.message(), "");
    }
  }
}

const std::string kProduct = "%y = matmul(x=%a, y=%b)";
const std::string kLinear = "%l = aten.linear.default(input=%a, weight=%k, bias=%kb); ";

TEST(Cublas, MultipliesInEachLayout) {
  ExpectRight({
      {"%a: T[5,7], %b: T[7,3]", kProduct, "matmul"},
      {"%a: T[1,7], %b: T[7,3]", kProduct, "matmul"},
      {"%a: T[5,7], %b: T[7,1]", kProduct, "matmul"},
      {"%a: T[5,1], %b: T[1,3]", kProduct, "matmul"},
      {"%a: T[8,4096], %b: T[4096,16]", kProduct, "matmul"},
      {"%a: T[4,5,8], %b: T[4,8,3]", kProduct, "matmul"},
      {"%a: T[5,8], %b: T[4,8,16]", kProduct, "matmul"},
      {"%a: T[2,1,5,7], %b: T[3,7,4]", kProduct, "matmul"},
      {"%a: T[7,5], %b: T[3,7]",
       "%y = matmul(x=%a, y=%b, transpose_x=True, transpose_y=True, alpha=0.5)", "matmul"},
      {"%a: T[2,5,7], %b: T[2,7,3]", "%p = matmul(x=%a, y=%b); %y = transpose(x=%p, axes=[0,2,1])",
       "matmul"},
      {"%a: T[2,5,7], %b: T[2,7,3]", "%p = matmul(x=%a, y=%b); %y = transpose(x=%p, axes=[1,0,2])",
       "matmul"},
      {"%c: T[5,20], %b: T[7,3]",
       "%a = aten.slice.Tensor(self=%c, dim=1, start=3, end=10); " + kProduct, "matmul"},
      {"%a: T[5,7], %b: T[7,3]", kProduct, "host", {"i32"}},
  });
}

TEST(Cublas, FusesEpilogues) {
  const std::string operands = "%a: T[2,5,16], %k: T[24,16], %kb: T[24]";
  const std::string gelu = kLinear + "%y = aten.gelu.default(self=%l, approximate=\"tanh\")";
  ExpectRight({
      {"%a: T[5,7], %k: T[3,7], %kb: T[3]",
       "%y = aten.linear.default(input=%a, weight=%k, bias=%kb)",
       "matmul",
       {"f16", "bf16", "f32"}},
      {operands + ", %r: T[2,5,24]",
       kLinear + "%y = aten.add.Tensor(self=%l, other=%r)",
       "matmul",
       {"f16", "bf16", "f32"}},
      {"%c: T[2,5,3], %a: T[2,5,7], %b: T[2,7,3]",
       "%y = aten.baddbmm.default(self=%c, batch1=%a, batch2=%b, beta=2, alpha=0.5)",
       "matmul",
       {"f32", "f64"}},
      {operands, gelu, "matmul", kHalves},
      {operands, gelu, "matmul host", kSingle},
      {operands, kLinear + "%y = aten.gelu.default(self=%l)", "matmul host", kHalves},
      {operands + ", %k2: T[24,16]",
       kLinear + "%m = aten.linear.default(input=%a, weight=%k2); %y = max(x=%l, y=%m)",
       "matmul host", kSingle},
  });
}

const std::string kImage = "%x: T[2,6,5,8], %k: T[16,8,3,3], %kb: T[16]";
const std::string kBiased =
    "%c = conv2d(x=%x, weight=%k, pad_before=[1,1], pad_after=[1,1], channels_last=True); "
    "%s = elementwise_add(x=%c, y=%kb); ";
const std::string kRelu = "%y = aten.relu.default(self=%s)";

TEST(Cudnn, Convolves) {
  const std::string window =
      "groups=2, stride=[2,1], pad_before=[1,2], pad_after=[1,2], dilation=[1,2]";
  const std::string nhwc = window + ", channels_last=True)";
  ExpectRight({
      {"%x: T[2,4,7,6], %w: T[6,2,3,2]",
       "%y = conv2d(x=%x, weight=%w, " + window + ")",
       "forward",
       {"f32", "f64"}},
      {"%x: T[2,3,7,6], %k: T[5,3,3,3]", "%y = conv2d(x=%x, weight=%k)", "host forward host",
       kHalves},
      {"%x: T[2,7,6,4], %w: T[6,2,3,2]", "%y = conv2d(x=%x, weight=%w, " + nhwc, "forward"},
      {"%x: T[2,7,6,8], %k: T[8,1,3,3]",
       "%y = conv2d(x=%x, weight=%k, groups=8, channels_last=True)", "forward"},
      {"%g: T[2,6,4,8], %w: T[6,2,3,2]",
       "%y = conv2d_backward_data(grad=%g, weight=%w, shape=[2,4,7,6], " + window + ")",
       "backward_data"},
      {"%g: T[2,4,8,6], %w: T[6,2,3,2]",
       "%y = conv2d_backward_data(grad=%g, weight=%w, shape=[2,7,6,4], " + nhwc, "backward_data"},
      {"%g: T[2,6,4,8], %x: T[2,4,7,6]",
       "%y = conv2d_backward_filter(grad=%g, x=%x, shape=[6,2,3,2], " + window + ")",
       "backward_filter"},
      {"%g: T[2,4,8,6], %x: T[2,7,6,4]",
       "%y = conv2d_backward_filter(grad=%g, x=%x, shape=[6,2,3,2], " + nhwc, "backward_filter"},
      {"%x: T[2,4,7,6], %w: T[6,4,3,2]", "%y = conv2d(x=%x, weight=%w, pad_after=[1,0])", "host",
       kSingle},
      {"%x: T[2,3,8,12], %k: T[5,3,4,4]", "%y = conv2d(x=%x, weight=%k, stride=[4,4])",
       "host matmul host", kSingle},
  });
}

TEST(Cudnn, FusesEpilogues) {
  ExpectRight({
      {kImage, kBiased + kRelu, "forward", kHalves},
      {kImage, kBiased + kRelu, "forward host", kSingle},
      {kImage, kBiased + "%y = aten.relu6.default(self=%s)", "forward host", kHalves},
      {kImage + ", %r: T[2,6,5,16]", kBiased + "%y = elementwise_add(x=%s, y=%r)", "forward",
       kHalves},
      {kImage + ", %r: T[2,6,5,16]",
       kBiased + "%t = aten.add.Tensor(self=%s, other=%r); %y = aten.relu.default(self=%t)",
       "forward", kHalves},
  });
}

const std::string kPool =
    "%y = pool2d(x=%x, size=[3,2], stride=[2,1], pad_before=[1,0], pad_after=[1,0], ";
const Case kSumPool = {"%x: T[2,3,7,6]", kPool + "combine=\"add\")", "pooling"};

TEST(Cudnn, Pools) {
  ExpectRight(
      {kSumPool, {"%x: T[2,7,6,8]", kPool + "combine=\"add\", channels_last=True)", "pooling"}});
  ExpectRight({{"%x: T[2,3,7,6]", kPool + "combine=\"max\")", "host"}},
              [](Compiled& compiled) { compiled.SetInput(0, 0, 200, -INFINITY); });
}

const std::string kAttend =
    "%y = aten.scaled_dot_product_attention.default(query=%q, key=%x, value=%v";
const std::string kHeads = "%q: T[2,4,9,16], %x: T[2,4,21,16], %v: T[2,4,21,16]";
const Case kMasked = {kHeads + ", %mask: bool[2,1,9,21]", kAttend + ", attn_mask=%mask)",
                      "host attention host", kHalves};

TEST(Cudnn, Attends) {
  const std::string split =
      "%t = transpose(x=%qkv, axes=[2,0,3,1,4]); %q = aten.select.int(self=%t, dim=0, index=0); "
      "%x = aten.select.int(self=%t, dim=0, index=1); %v = aten.select.int(self=%t, dim=0, "
      "index=2); "
      "%o = aten.scaled_dot_product_attention.default(query=%q, key=%x, value=%v, is_causal=True); "
      "%y = transpose(x=%o, axes=[0,2,1,3])";
  ExpectRight({
      {kHeads, kAttend + ", scale=0.5)", "attention host", {"f16"}},
      {kHeads, kAttend + ", is_causal=True)", "attention host", {"bf16"}},
      {kHeads + ", %m: T[9,21]", kAttend + ", attn_mask=%m)", "attention host", {"bf16"}},
      {"%q: T[1,4,9,8], %x: T[1,2,5,8], %v: T[1,2,5,24]",
       kAttend + ", enable_gqa=True)",
       "attention host",
       {"bf16"}},
      {"%qkv: T[2,70,3,2,32]", split, "attention", {"bf16"}},
      {"%qkv: T[1,70,3,1,32]", split, "attention", {"f16"}},
      {kHeads, kAttend + ")", "matmul host matmul", kSingle},
  });
  // The first query then sees no key, and gets zeros.
  ExpectRight({kMasked}, [](Compiled& compiled) { compiled.SetInput(3, 0, 21, 0); });
}

std::string Heads(int queries, int keys, int width, int key_heads = 4) {
  return absl::Substitute("%q: T[2,4,$0,$2], %x: T[2,$3,$1,$2], %v: T[2,$3,$1,$2]", queries, keys,
                          width, key_heads);
}

TEST(Cudnn, AttendsEvenlyWhereAFiniteMaskHidesEveryKey) {
  ExpectRight({{kHeads + ", %m: T[9,21]", kAttend + ", attn_mask=%m)", "attention host", {"bf16"}}},
              [](Compiled& compiled) { compiled.SetInput(3, 0, 21 + 5, -0x1.fep127); });
}

TEST(Cudnn, AttendsToWideHeadsAndForOneQuery) {
  const std::string padded = kAttend + ", attn_mask=%m, enable_gqa=True)";
  ExpectRight({
      {Heads(9, 21, 256), kAttend + ")", "attention host", {"bf16"}},
      {Heads(1, 77, 64, 1), kAttend + ", enable_gqa=True)", "attention", kHalves},
      {Heads(1, 128, 64, 2) + ", %m: T[2,1,1,128]", padded, "attention", {"bf16"}},
      {Heads(130, 131, 32) + ", %m: T[2,1,1,131]", padded, "attention host", {"f16"}},
      {Heads(9, 21, 264), kAttend + ")", "host matmul host matmul host", {"bf16"}},
  });
}

// The three gradients, one after another.
Case Gradients(int queries, int keys, int width, int key_heads, const std::string& more,
               const std::string& mask = "") {
  const std::string operands = absl::StrCat("query=%q, key=%x, value=%v, scale=0.125", more);
  return {
      absl::Substitute("$0, %g: T[2,4,$1,$2]$3", Heads(queries, keys, width, key_heads), queries,
                       width, mask),
      absl::StrCat("%o, %l = attention(", operands,
                   "); %a, %b, %c, %d = attention_backward(grad=%g, result=%o, log_sum_exp=%l, ",
                   operands,
                   "); %e = aten.flatten.using_ints(self=%a); %f = "
                   "aten.flatten.using_ints(self=%b); %h = aten.flatten.using_ints(self=%c); "
                   "%y = concat(xs=[%e, %f, %h], axis=0)"),
      "attention host attention_backward host", kHalves};
}

TEST(Cudnn, AttendsBackward) {
  const std::string masked = ", bias=%m, masked_rows_give_zeros=True";
  ExpectRight({Gradients(128, 128, 64, 4, ""), Gradients(70, 70, 32, 4, ", is_causal=True"),
               Gradients(9, 21, 16, 2, ""), Gradients(33, 65, 128, 1, ", is_causal=True"),
               Gradients(9, 21, 16, 4, masked, ", %m: T[2,1,1,21]")});
  // The first query then sees no key.
  ExpectRight({Gradients(9, 21, 16, 4, masked, ", %m: T[2,1,9,21]"),
               Gradients(16, 128, 16, 4, masked, ", %m: T[2,1,16,128]")},
              [](Compiled& compiled) {
                compiled.SetInput(4, 0, compiled.input(4).shape().back(), -INFINITY);
              });
}

TEST(Libraries, KeepNan) {
  ExpectRight({{"%a: T[5,16], %k: T[24,16], %kb: T[24]",
                kLinear + "%y = aten.relu.default(self=%l)",
                "matmul host",
                {"bf16", "f32"}},
               {kImage, kBiased + kRelu, "forward", kHalves},
               {kImage, kBiased + "%y = aten.relu6.default(self=%s)", "forward host", kHalves},
               kSumPool,
               kMasked},
              [](Compiled& compiled) { compiled.SetInput(0, 7, 1, NAN); });
}

TEST(Libraries, ReadSlicesAtOddAddresses) {
  const std::string slice = "%s = aten.slice.Tensor(self=%flat, start=1); ";
  ExpectRight({
      {"%flat: T[65], %b: T[8,8]", slice + "%a = reshape(x=%s, shape=[8,8]); " + kProduct,
       "matmul"},
      {"%flat: T[129], %k: T[8,8,3,3]",
       slice +
           "%x = reshape(x=%s, shape=[1,4,4,8]); %y = conv2d(x=%x, weight=%k, channels_last=True)",
       "forward"},
  });
}

TEST(Libraries, UseTf32OnlyOnRequest) {
  for (const Case& test : {Case{"%a: T[128,64], %b: T[64,128]", kProduct},
                           Case{"%x: T[1,10,10,32], %k: T[32,32,3,3]",
                                "%y = conv2d(x=%x, weight=%k, channels_last=True)"}}) {
    const Compiled exact(test, "f32");
    EXPECT_EQ(exact.Fault(), "");
    const Tensor rounded = Compiled(test, "f32", /*allow_tf32=*/true).Run();
    EXPECT_TRUE(FindMismatch(rounded, exact.Run(), {.rtol = 0, .atol = 1e-3})) << test.body;
    EXPECT_FALSE(FindMismatch(rounded, exact.Run(), {.rtol = 0, .atol = 0.2})) << test.body;
  }
}

TEST(Libraries, ServeContextsOnSeveralThreads) {
  const Compiled compiled({kImage + ", %b: T[16,8]", kBiased + "%y = matmul(x=%s, y=%b)"}, "bf16");
  std::vector<std::jthread> threads;
  for (int index = 0; index < 4; ++index) {
    threads.emplace_back([&] { EXPECT_EQ(compiled.Fault(), ""); });
  }
}

TEST(TensorCoreShapes, PadsLargeProductsWithoutChangingThem) {
  const Case cases[] = {
      {"%a: T[256,515], %b: T[515,513]", kProduct},
      {"%a: T[515,259], %b: T[513,515]",
       "%y = matmul(x=%a, y=%b, transpose_x=True, transpose_y=True)"},
  };
  for (const Case& test : cases) {
    const std::unique_ptr<Module> module = Parse(test, "f16");
    const Tensors inputs = SeededInputs(*module);
    const Tensor expected = Evaluate(*module, inputs)[0];
    ASSERT_TRUE(passes::GetPass("TensorCoreShapes").run(*module, {}));
    EXPECT_EQ(Evaluate(*module, inputs)[0], expected) << test.inputs;
    for (const Op* op : module->body().ops()) {
      if (op->fusion_kind() != FusionKind::kContraction) continue;
      for (Value factor : op->operands()) EXPECT_EQ(factor.size(1) % 8, 0) << test.inputs;
    }
  }
}

}  // namespace
}  // namespace frit::cuda
