// Small programs of kinds that other tensor compilers have got wrong. The expected values are
// PyTorch eager's, except where a comment says otherwise.

#include "absl/strings/str_join.h"
#include "frit/ir/primitives/primitives.h"
#include "frit/tests/targets.h"

namespace frit {
namespace {

struct Case {
  std::string_view kind;
  // A graph's lines. Each constant stands for an input.
  std::string_view body;
  std::vector<std::string> expected;
};

// "f32[shape]{element, element, ...}"
std::string Repeated(const Shape& shape, std::string_view element) {
  const std::vector<std::string_view> elements(NumElements(shape), element);
  return absl::StrCat("f32", ToString(shape), "{", absl::StrJoin(elements, ", "), "}");
}

const Case kCases[] = {
    {"lossy cast dropped",
     R"(
      %x = constant(value=f32[5]{-0.2, -0.1, 0, 0.1, 0.2})
      %i = aten._to_copy.default(self=%x, dtype=i32)
      %y = aten._to_copy.default(self=%i, dtype=bool)
      return (%y))",
     {"bool[5]{False, False, False, False, False}"}},
    {"wrap-around lost",
     R"(
      %x = constant(value=f32[2]{1, 2})
      %seven = fill_constant(shape=[], value=7, dtype=u8)
      %n = aten.neg.default(self=%seven)
      %y = aten.add.Tensor(self=%x, other=%n)
      return (%y))",
     {"f32[2]{250, 251}"}},
    {"permutation ignored",
     R"(
      %a = constant(value=f32[3,3]{1, 2, 3, 4, 5, 6, 7, 8, 9})
      %b = constant(value=f32[3,3]{1, 0, 2, 0, 1, 0, 3, 0, 1})
      %bias = constant(value=f32[3]{10, 20, 30})
      %p = aten.permute.default(self=%a, dims=[0, 1])
      %m = aten.mm.default(self=%p, mat2=%b)
      %y = aten.add.Tensor(self=%m, other=%bias)
      return (%y))",
     {"f32[3,3]{20, 22, 35, 32, 25, 44, 44, 28, 53}"}},
    {"rule keeps firing",
     R"(
      %a = constant(value=f32[2,3]{1, 2, 3, 4, 5, 6})
      %b = constant(value=f32[3,4]{1, 0, 0, 1, 0, 1, 0, 1, 0, 0, 1, 1})
      %c = constant(value=f32[4,2]{10, 20, 30, 40, 50, 60, 70, 80})
      %m = aten.mm.default(self=%a, mat2=%b)
      %t = aten.t.default(self=%c)
      %y = aten.add.Tensor(self=%m, other=%t)
      return (%y))",
     {"f32[2,4]{11, 32, 53, 76, 24, 45, 66, 95}"}},
    {"add enlarges a product",
     R"(
      %a = constant(value=f32[3,3]{1, 2, 3, 4, 5, 6, 7, 8, 9})
      %b = constant(value=f32[3,1]{1, 1, 1})
      %c = constant(value=f32[1,4]{0, 100, 200, 300})
      %m = aten.mm.default(self=%a, mat2=%b)
      %y = aten.add.Tensor(self=%m, other=%c)
      return (%y))",
     {"f32[3,4]{6, 106, 206, 306, 15, 115, 215, 315, 24, 124, 224, 324}"}},
    {"scale applied after rounding",
     R"(
      %a = constant(value=f16[1,2]{256, 256})
      %b = constant(value=f16[2,1]{256, 256})
      %c = constant(value=f16[1]{32})
      %y = aten.addmm.default(self=%c, mat1=%a, mat2=%b, alpha=0.125)
      return (%y))",
     {"f16[1,1]{16416}"}},
    // PyTorch rounds the integer first, and gives 252.
    {"rank 0 rounded by a pass",
     R"(%n = constant(value=i64[]{479})
        %x = constant(value=bf16[]{1.90625})
        %y = aten.div.Tensor(self=%n, other=%x)
        return (%y))",
     {"bf16[]{251}"}},
    {"rank change lost",
     R"(
      %x = constant(value=f32[]{2.5})
      %one = fill_constant(shape=[1], value=1)
      %ones = fill_constant(shape=[1, 64], value=1)
      %v = aten.mul.Tensor(self=%x, other=%one)
      %y = aten.matmul.default(self=%v, other=%ones)
      return (%y))",
     {Repeated({64}, "2.5")}},
    {"zero beta still multiplies",
     R"(
      %bias = constant(value=f32[2]{nan, nan})
      %a = constant(value=f32[1,2]{1, 2})
      %b = constant(value=f32[2,2]{3, 4, 5, 6})
      %y = aten.addmm.default(self=%bias, mat1=%a, mat2=%b, beta=0)
      return (%y))",
     {"f32[1,2]{13, 16}"}},
    {"x times 0 folded",
     R"(
      %x = constant(value=f32[3]{nan, inf, 1})
      %y = aten.mul.Tensor(self=%x, other=0)
      return (%y))",
     {"f32[3]{nan, nan, 0}"}},
    {"-0.0 taken as non-negative",
     R"(
      %x = constant(value=f32[1]{-0.0})
      %r = aten.sqrt.default(self=%x)
      %square = aten.mul.Tensor(self=%r, other=%r)
      %y = aten.reciprocal.default(self=%square)
      return (%y))",
     {"f32[1]{inf}"}},
    {"index modulo simplified",
     R"(
      %x = constant(value=f32[2,2]{1, 2, 3, 4})
      %t = aten.t.default(self=%x)
      %column = aten.reshape.default(self=%t, shape=[4, 1])
      %twice = aten.expand.default(self=%column, size=[4, 2])
      %flat = aten.reshape.default(self=%twice, shape=[8])
      %y = aten.flip.default(self=%flat, dims=[0])
      return (%y))",
     {"f32[8]{4, 4, 2, 2, 3, 3, 1, 1}"}},
    // PyTorch's truncating division dies of a signal here, and it refuses a zero divisor. Frit's
    // `divide` gives 0 for that.
    {"division traps",
     R"(
      %x = constant(value=i32[1]{-2147483648})
      %minus_one = constant(value=i32[1]{-1})
      %zero = constant(value=i32[1]{0})
      %floored = aten.div.Tensor_mode(self=%x, other=%minus_one, rounding_mode="floor")
      %truncated = aten.div.Tensor_mode(self=%x, other=%minus_one, rounding_mode="trunc")
      %by_zero = divide(x=%x, y=%zero)
      return (%floored, %truncated, %by_zero))",
     {"i32[1]{-2147483648}", "i32[1]{-2147483648}", "i32[1]{0}"}},
    {"empty tensors",
     R"(
      %x = constant(value=f32[0,3]{})
      %a = constant(value=f32[0]{})
      %b = constant(value=f32[1,8,0,78]{})
      %least = aten.argmin.default(self=%x, dim=1)
      %joined = aten.cat.default(tensors=[%a, %b], dim=-2)
      return (%least, %joined))",
     {"i64[0]{}", "f32[1,8,0,78]{}"}},
    {"rank 0",
     R"(
      %x = constant(value=f32[]{5})
      %y = aten.cumsum.default(self=%x, dim=0)
      return (%y))",
     {"f32[]{5}"}},
    {"scale moved into softmax",
     R"(
      %x = constant(value=f32[25]{0.31, 0.12, 0.73, 0.54, 0.95, 0.26, 0.67, 0.48, 0.89, 0.10, 0.41, 0.22, 0.83,
                                  0.64, 0.05, 0.36, 0.77, 0.58, 0.19, 0.30, 0.51, 0.92, 0.13, 0.74, 0.35})
      %scaled = aten.mul.Tensor(self=%x, other=1e14)
      %y = aten.softmax.int(self=%scaled, dim=0)
      return (%y))",
     {"f32[25]{0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}"}},
    {"fully masked row",
     R"(
      %mask = constant(value=f32[2,2]{-inf, -inf, 0, -inf})
      %x = constant(value=f32[1,1,2,2]{1, 2, 3, 4})
      %softmax = aten.softmax.int(self=%mask, dim=1)
      %attention = aten.scaled_dot_product_attention.default(query=%x, key=%x, value=%x, attn_mask=%mask)
      return (%softmax, %attention))",
     {"f32[2,2]{nan, nan, 1, 0}", "f32[1,1,2,2]{0, 0, 1, 2}"}},
    {"variance cancels",
     R"(
      %x = constant(value=f32[4]{40000, 40001, 40002, 40003})
      %y = aten.layer_norm.default(input=%x, normalized_shape=[4])
      return (%y))",
     {"f32[4]{-1.3416355, -0.4472118, 0.4472118, 1.3416355}"}},
    {"multiply absorbed as norm scale",
     R"(
      %x = constant(value=f32[1,1]{3})
      %scale = parameter(names=["scale"], value=f32[2]{2, 5})
      %mean = aten.mean.dim(self=%x, dim=[-1], keepdim=True)
      %centred = aten.sub.Tensor(self=%x, other=%mean)
      %square = aten.mul.Tensor(self=%centred, other=%centred)
      %variance = aten.mean.dim(self=%square, dim=[-1], keepdim=True)
      %padded = aten.add.Tensor(self=%variance, other=1e-5)
      %deviation = aten.sqrt.default(self=%padded)
      %normal = aten.div.Tensor(self=%centred, other=%deviation)
      %y = aten.mul.Tensor(self=%normal, other=%scale)
      return (%y))",
     {"f32[1,2]{0, 0}"}},
    {"NaN in argmax",
     R"(
      %x = constant(value=f32[2]{nan, 4.6})
      %y = aten.argmax.default(self=%x)
      return (%y))",
     {"i64[]{0}"}},
    {"crop and padding summed",
     R"(
      %x = constant(value=f32[1,1,1,4]{100, 1, 2, 3})
      %w = parameter(names=["w"], value=f32[1,1,1,2]{1, 1})
      %cropped = aten.constant_pad_nd.default(self=%x, pad=[-1, 0])
      %y = aten.conv2d.default(input=%cropped, weight=%w, padding=[0, 1])
      return (%y))",
     {"f32[1,1,1,4]{1, 3, 5, 3}"}},
    {"shared weights folded",
     R"(
      %a = constant(value=f32[1,1,1,2]{1, 2})
      %b = constant(value=f32[1,1,1,2]{3, 4})
      %w = parameter(names=["w"], value=f32[1,1,1,1]{3})
      %gain = parameter(names=["gain"], value=f32[1]{4})
      %shift = parameter(names=["shift"], value=f32[1]{10})
      %mean = parameter(names=["mean"], value=f32[1]{1})
      %var = parameter(names=["var"], value=f32[1]{3})
      %p = aten.conv2d.default(input=%a, weight=%w)
      %q = aten.conv2d.default(input=%b, weight=%w)
      %y = aten.batch_norm.default(input=%p, weight=%gain, bias=%shift, running_mean=%mean, running_var=%var,
                                   training=False, momentum=0.1, eps=1.0, cudnn_enabled=False)
      %z = aten.batch_norm.default(input=%q, weight=%gain, bias=%shift, running_mean=%mean, running_var=%var,
                                   training=False, momentum=0.1, eps=1.0, cudnn_enabled=False)
      return (%y, %z))",
     {"f32[1,1,1,2]{14, 20}", "f32[1,1,1,2]{26, 32}"}},
    // NumPy's value: PyTorch overflows.
    {"slice length overflows",
     R"(
      %offset = constant(value=i64[]{0})
      %positions = arange(size=875)
      %x = aten.add.Tensor(self=%positions, other=%offset)
      %y = aten.slice.Tensor(self=%x, dim=0, start=449, step=9223372036854775807)
      return (%y))",
     {"i64[1]{449}"}},
    // NumPy's value: PyTorch has no negative steps.
    {"negative step shifted",
     R"(
      %x = constant(value=i64[10]{0, 1, 2, 3, 4, 5, 6, 7, 8, 9})
      %y = slice(x=%x, starts=[9], sizes=[3], steps=[-3])
      return (%y))",
     {"i64[3]{9, 6, 3}"}},
    // Every case overwrites its outputs between two runs.
    {"output aliases input",
     R"(
      %x = constant(value=f32[2]{1, 2})
      %y = aten.mul.Tensor(self=%x, other=1)
      return (%y))",
     {"f32[2]{1, 2}"}},
    {"one update returned twice",
     R"(
      %index = constant(value=i64[1,4]{1, 0, 3, 3})
      %update = constant(value=f32[1,4]{1, 2, 3, 4})
      %zeros = fill_constant(shape=[4, 4], value=0)
      %y = aten.scatter_add.default(self=%zeros, dim=0, index=%index, src=%update)
      %t = aten.t.default(self=%y)
      return (%y, %t))",
     {"f32[4,4]{0, 2, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 3, 4}",
      "f32[4,4]{0, 1, 0, 0, 2, 0, 0, 0, 0, 0, 0, 3, 0, 0, 0, 4}"}},
    // Dropout and its gradient are written out, with a reduction between the mask's two uses.
    {"mask redrawn in backward",
     R"(
      %one = constant(value=f32[]{1})
      %draw = uniform_random(shape=[1024])
      %mask = aten.lt.Scalar(self=%draw, other=0.5)
      %kept = aten.mul.Tensor(self=%one, other=%mask)
      %forward = aten.mul.Tensor(self=%kept, other=2)
      %loss = aten.sum.default(self=%forward)
      %seed = aten.div.Tensor(self=%loss, other=%loss)
      %passed = aten.mul.Tensor(self=%seed, other=%mask)
      %gradient = aten.mul.Tensor(self=%passed, other=2)
      %y = aten.sub.Tensor(self=%gradient, other=%forward)
      return (%y))",
     {Repeated({1024}, "0")}},
};

Tensor Literal(std::string_view text) {
  const frontend::Program program =
      Parse(absl::StrCat("graph(): %c = constant(value=", text, ") return (%c)"));
  return program.module().body().first_op()["value"].tensor();
}

// Returns the values of the new inputs.
NamedTensors TurnConstantsIntoInputs(Block& body) {
  NamedTensors inputs;
  for (Op* op : body.ops()) {
    if (!op->Is(kConstant)) continue;
    inputs[op->result().name()] = (*op)["value"].tensor();
    op->ReplaceWith({body.AddInput(op->result().type(), op->result().name())});
  }
  return inputs;
}

void ExpectResults(const Case& test, bool has_inputs, CompileOptions options) {
  frontend::Program program = Parse(absl::StrCat("graph():", test.body));
  const NamedTensors inputs =
      has_inputs ? TurnConstantsIntoInputs(program.module().body()) : NamedTensors();
  if (options.check) options.check->inputs = inputs;
  const auto context = OrThrow(runtime::Context::Create(OrThrow(Compile(program, options))));
  for (int run = 0; run < 2; ++run) {
    const NamedTensors outputs = OrThrow(context->Run(inputs));
    ASSERT_EQ(outputs.size(), test.expected.size());
    for (size_t index = 0; index < outputs.size(); ++index) {
      const Tensor& output = outputs.at(program.module().output_names()[index].name);
      EXPECT_EQ(FindMismatch(output, Literal(test.expected[index])).value_or(""), "")
          << "output " << index;
      std::fill_n(output.data<char>(), output.num_bytes(), 1);
    }
  }
}

class MiscompilesTest : public TargetTest {
 protected:
  static void ExpectEveryCase(bool has_inputs, CompileOptions options) {
    options.target = {GetParam()};
    for (const Case& test : kCases) {
      SCOPED_TRACE(test.kind);
      EXPECT_NO_THROW(ExpectResults(test, has_inputs, options));
    }
  }
};

TEST_P(MiscompilesTest, ByDefault) { ExpectEveryCase(/*has_inputs=*/true, {}); }

TEST_P(MiscompilesTest, WithConstantsToFold) {
  ExpectEveryCase(/*has_inputs=*/false,
                  {.optimize = passes::DefaultInferenceOptimizeOptions({GetParam()})});
}

// Such values must raise no false alarm either.
TEST_P(MiscompilesTest, InTheTrainingPipelineWithEveryCheck) {
  const passes::PipelineOptions pipeline{.check_fusion_accuracy_pass = "true"};
  ExpectEveryCase(/*has_inputs=*/true,
                  {.optimize = passes::DefaultTrainingOptimizeOptions({GetParam()}, pipeline),
                   .check = CheckOptions()});
}

INSTANTIATE_TEST_SUITE_P(, MiscompilesTest, EveryTarget(), TargetName);

}  // namespace
}  // namespace frit
