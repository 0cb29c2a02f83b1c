#include "frit/frontend/autodiff/autodiff.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "frit/ir/core/specialize.h"
#include "frit/ir/core/verifier.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"
#include "frit/ir/reference/compare.h"
#include "frit/ir/reference/evaluate.h"
#include "frit/ir/text/text.h"

namespace frit::frontend {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// `body` has ';' between its lines, and defines %y.
std::unique_ptr<Module> Parse(std::string_view inputs, std::string_view body,
                              std::string_view symbols = "") {
  std::string text = absl::StrCat(symbols, "graph(", inputs, "):\n");
  for (std::string_view line : absl::StrSplit(body, "; ")) absl::StrAppend(&text, "  ", line, "\n");
  return OrThrow(ParseModule(text + "  return (%y)\n"));
}

// The gradients of the sum of `seed` * y, for each input. They are null for those that are not
// floats.
Tensors Gradients(const Module& forward, const Tensors& inputs, const Tensor& seed) {
  const std::unique_ptr<Module> module = forward.Clone();
  Values sources = module->body().inputs();
  std::erase_if(sources, [](Value input) { return !IsFloat(input.dtype()); });
  const Values gradients =
      Differentiate({module->body().results()[0]}, {Constant(*module, seed)}, sources);
  Tensors results(inputs.size());
  for (size_t k = 0; k < sources.size(); ++k) {
    const Value source = sources[k];
    module->SetOutputs(
        {gradients[k] ? gradients[k] : Fill(*module, source.shape(), 0, source.dtype())}, {{"g"}});
    OrThrow(Verify(*module));
    results[source.index()] = Evaluate(*module, inputs)[0];
  }
  return results;
}

void ExpectFiniteDifferences(std::string_view declarations, std::string_view body) {
  SCOPED_TRACE(body);
  const std::unique_ptr<Module> module = Parse(declarations, body);
  const Tensors inputs = SeededInputs(*module);
  Tensor seed(module->body().results()[0].type());
  for (int64_t i = 0; i < seed.num_elements(); ++i)
    seed.Set(i, std::cos(1.0 + 3.0 * static_cast<double>(i)));
  const Tensors gradients = Gradients(*module, inputs, seed);
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (!gradients[index]) continue;
    Tensor expected(inputs[index].type());
    for (int64_t i = 0; i < expected.num_elements(); ++i) {
      constexpr double kStep = 1e-6;
      double slope = 0;
      for (const double side : {-1, 1}) {
        Tensors moved = inputs;
        moved[index] = inputs[index].Clone();
        moved[index].data<double>()[i] += side * kStep;
        const Floats y = Evaluate(*module, moved)[0].ToDoubles();
        for (size_t k = 0; k < y.size(); ++k)
          slope += side * y[k] * seed.data<double>()[k] / (2 * kStep);
      }
      expected.Set(i, slope);
    }
    EXPECT_EQ(
        FindMismatch(gradients[index], expected, {.rtol = 1e-5, .atol = 1e-7, .equal_nan = false}),
        std::nullopt)
        << "input " << index;
  }
}

// The sizes are written in `n`, `h` and `w`. One gradient must serve each call that the forward
// pass admits, whichever call it was made for, and equal the gradient of that call alone.
void ExpectOneGradientForAllSizes(std::string_view declarations, std::string_view body) {
  SCOPED_TRACE(body);
  const std::vector<Ints> calls = {{1, 1, 1}, {1, 6, 6}, {3, 4, 7}, {2, 9, 2}, {2, 5, 8}};
  int num_compared = 0;
  for (const Ints& hints : {calls[0], calls[1], calls[2]}) {
    const std::string symbols = absl::StrFormat(
        "symbol n in [1, inf] hint %d\nsymbol h in [1, inf] hint %d\nsymbol w in [1, inf] hint "
        "%d\n",
        hints[0], hints[1], hints[2]);
    const auto forward = Guard([&] { return Parse(declarations, body, symbols); });
    if (!forward.ok() && hints == calls[0]) continue;
    ASSERT_TRUE(forward.ok()) << forward.status();
    const std::unique_ptr<Module> module = (*forward)->Clone();
    const Value y = module->body().results()[0];
    if (y.is_empty()) continue;
    const Values sources = module->body().inputs();
    const Value seed = module->body().AddInput(y.symbolic_type(), "seed");
    Values floats = sources;
    std::erase_if(floats, [](Value input) { return !IsFloat(input.dtype()); });
    module->body().SetResults(Differentiate({y}, {seed}, floats));
    for (const Ints& call : calls) {
      if ((*forward)->symbols().GuardBrokenBy(call)) continue;
      ASSERT_EQ(module->symbols().GuardBrokenBy(call), std::nullopt) << ToString(hints);
      const std::unique_ptr<Module> special = Specialize(*module, call);
      Tensors inputs = SeededInputs(*special);
      const Tensors actual = Evaluate(*special, inputs);
      const Tensor seed_value = inputs.back();
      inputs.pop_back();
      const Tensors expected = Gradients(*Specialize(**forward, call), inputs, seed_value);
      for (size_t index = 0; index < floats.size(); ++index) {
        EXPECT_EQ(FindMismatch(actual[index], expected[floats[index].index()],
                               {.rtol = 1e-10, .atol = 1e-12, .equal_nan = false}),
                  std::nullopt)
            << ToString(hints) << " at " << ToString(call);
      }
      ++num_compared;
    }
  }
  // More than each call's own, so the forward pass pins nothing either.
  EXPECT_GE(num_compared, 6);
}

Floats GradientAt(std::string_view body, const Floats& x) {
  const std::unique_ptr<Module> module = Parse(absl::StrCat("%x: f32[", x.size(), "]"), body);
  const Tensor input = Tensor::FromDoubles({DType::kF32, {std::ssize(x)}}, x);
  return Gradients(*module, {input}, Tensor::Full(module->body().results()[0].type(), 1))[0]
      .ToDoubles();
}

TEST(FiniteDifferences, ElementwisePrimitives) {
  constexpr std::string_view kInputs = "%a: f64[2,3], %b: f64[3]";
  for (const OpDef* def : AllOps()) {
    const std::string& name = def->name();
    const size_t arity = def->schema.parameters().size();
    if (def->is_composite() || !(def->traits & kElementwise) || IsComparison(def->scalar_op) ||
        arity > 2 || name == "cast" || name == "lgamma" || name.starts_with("bitwise") ||
        name.ends_with("shift")) {
      continue;
    }
    // The operand is inside each function's domain.
    ExpectFiniteDifferences(
        kInputs,
        absl::StrCat("%p = aten.sigmoid.default(self=%a); %x = aten.add.Tensor(self=%p, other=",
                     name == "acosh" ? 1 : 0, "); %y = ", name,
                     arity == 1 ? "(x=%x)" : "(x=%x, y=%b)"));
  }
  ExpectFiniteDifferences(
      kInputs,
      "%c = less_than(x=%a, y=%b); %y = select(condition=%c, true_value=%a, false_value=%b)");
}

TEST(FiniteDifferences, MovementAndReductions) {
  for (const char* body : {
           "%t = transpose(x=%x, axes=[1,2,0]); %y = reshape(x=%t, shape=[6,5])",
           "%y = broadcast_to(x=%x, shape=[2,2,3,5])",
           "%y = slice(x=%x, starts=[1,2,0], sizes=[2,2,2], steps=[0,-2,3])",
           "%e = exp(x=%x); %y = concat(xs=[%x, %e, %x], axis=1)",
           "%y = pad(x=%x, before=[0,1,2], after=[1,0,1], value=3)",
           "%y = gather(x=%x, indices=[%i], axes=[1])",
           "%y = reduce_sum(x=%x, axes=[0,2])",
           "%y = reduce_prod(x=%x, axes=[1])",
           "%r = aten.relu.default(self=%x); %y = reduce_prod(x=%r, axes=[0])",
           "%y = reduce_max(x=%x, axes=[2], keep_dims=True)",
           "%y = reduce_min(x=%x, axes=[0,1])",
           "%y = cumsum(x=%x, axis=1)",
           "%y = aten.cumprod.default(self=%x, dim=2)",
       }) {
    ExpectFiniteDifferences("%x: f64[2,3,5], %i: i64[4]", body);
  }
  for (const char* combine : {"add", "mul", "max", "min", "assign"}) {
    // As in PyTorch, each of two assignments to one element would get its gradient.
    const char* indices = combine == std::string_view("assign") ? "{2, 0}" : "{2, 2}";
    ExpectFiniteDifferences(
        "%x: f64[4,3], %u: f64[2,4]",
        absl::StrCat("%i = constant(value=i64[2]", indices,
                     "); %y = scatter(x=%x, indices=[%i], axes=[1], updates=%u, combine=\"",
                     combine, "\")"));
  }
}

TEST(FiniteDifferences, Contractions) {
  for (const char* transposes :
       {"", ", transpose_x=True", ", transpose_y=True", ", transpose_x=True, transpose_y=True"}) {
    for (const char* inputs :
         {"%a: f64[2,3,3], %b: f64[3,3]", "%a: f64[2,1,3,3], %b: f64[2,3,3]"}) {
      ExpectFiniteDifferences(inputs,
                              absl::StrCat("%y = matmul(x=%a, y=%b, alpha=0.5", transposes, ")"));
    }
  }
  for (const char* window : {"", ", stride=[2,2], pad_before=[1,1], pad_after=[1,1]",
                             ", stride=[1,3], dilation=[2,1], pad_after=[1,0]",
                             ", stride=[2,1], pad_before=[1,0], channels_last=True"}) {
    ExpectFiniteDifferences("%x: f64[2,4,5,4], %w: f64[6,2,2,3]",
                            absl::StrCat("%y = conv2d(x=%x, weight=%w, groups=2", window, ")"));
    for (const char* combine : {"max", "add"}) {
      ExpectFiniteDifferences(
          "%x: f64[1,4,6,5]",
          absl::StrCat("%y = pool2d(x=%x, combine=\"", combine, "\", size=[3,2]", window, ")"));
    }
  }
}

TEST(FiniteDifferences, Composites) {
  for (const char* name :
       {"relu", "relu6", "hardtanh", "hardsigmoid", "hardswish", "softshrink", "sigmoid", "silu",
        "gelu", "mish", "elu", "softplus", "log_sigmoid", "leaky_relu"}) {
    ExpectFiniteDifferences("%a: f64[12]",
                            absl::StrCat("%x = aten.mul.Tensor(self=%a, other=4); %y = aten.", name,
                                         ".default(self=%x)"));
  }
  for (const char* body : {
           "%y = aten.gelu.default(self=%x, approximate=\"tanh\")",
           "%e = exp(x=%x); %y = aten.rsqrt.default(self=%e)",
           "%y = aten.clamp.Tensor(self=%x, min=%w, max=%b)",
           "%y = aten.clamp_max.Tensor(self=%x, max=%b)",
           "%y = aten.clamp_min.default(self=%x, min=0.1)",
           "%y = aten.embedding.default(weight=%x, indices=%i)",
           "%y = aten.softmax.int(self=%x, dim=0)",
           "%y = aten.log_softmax.int(self=%x, dim=-1)",
           "%y = aten.cross_entropy_loss.default(self=%x, target=%i, ignore_index=1, "
           "label_smoothing=0.1)",
           "%p = aten.sigmoid.default(self=%x); %t = aten.softmax.int(self=%x, dim=0); %y = "
           "aten.binary_cross_entropy.default(self=%p, target=%t)",
           "%p = fill_constant(shape=[5,4], value=0.25, dtype=f32); %t = "
           "aten.sigmoid.default(self=%x); "
           "%y = aten.binary_cross_entropy.default(self=%p, target=%t)",
           "%y = aten.layer_norm.default(input=%x, normalized_shape=[4], weight=%w, bias=%b)",
           "%n, %m, %v, %r = standardize(x=%x, axes=[1], eps=0.1); %y = elementwise_mul(x=%n, "
           "y=%m)",
           "%y = aten.rms_norm.default(input=%x, normalized_shape=[4], weight=%w)",
           "%y = aten.group_norm.default(input=%x, num_groups=1, weight=%w, bias=%b)",
           "%y = aten.batch_norm.default(input=%x, weight=%w, bias=%b, running_mean=None, "
           "running_var=None, training=True, momentum=0.1, eps=0.01, cudnn_enabled=False)",
           "%y = aten.scaled_dot_product_attention.default(query=%x, key=%x, value=%x, "
           "is_causal=True, dropout_p=0.3)",
           "%y = aten.linear.default(input=%x, weight=%x)",
       }) {
    ExpectFiniteDifferences("%x: f64[5,4], %w: f64[4], %b: f64[4], %i: i64[5]", body);
  }
}

TEST(FiniteDifferences, Attention) {
  for (const char* body : {
           "%y, %l = attention(query=%q, key=%k, value=%v, bias=%b, scale=0.5, is_causal=True)",
           "%y, %l = attention(query=%q, key=%q, value=%q)",
           "%n = constant(value=i64[2]{1, 3}); "
           "%y, %l = attention(query=%q, key=%k, value=%v, key_length=%n)",
           // These two have no `attention_backward`, and are decomposed.
           "%r, %y = attention(query=%q, key=%k, value=%v, bias=%b)",
           "%y, %l = attention(query=%q, key=%k, value=%v, out_axes=[1,0,2])",
           // A second derivative.
           "%r, %l = attention(query=%q, key=%k, value=%k); %y, %dk, %dv, %ds = "
           "attention_backward(grad=%q, query=%q, key=%k, value=%k, result=%r, log_sum_exp=%l)",
       }) {
    ExpectFiniteDifferences("%q: f64[4,3,2], %k: f64[2,4,2], %v: f64[2,4,3], %b: f64[3,4]", body);
  }
}

TEST(FiniteDifferences, EitherBranchOfAnIf) {
  for (const char* condition : {"True", "False"}) {
    ExpectFiniteDifferences(
        "%a: f64[3], %b: f64[3]",
        absl::StrCat(
            "%c = fill_constant(shape=[], value=", condition,
            ", dtype=bool); %r, %s = if(condition=%c, operands=[%a, %b]);   block(%p: f64[3], %q: "
            "f64[3]):;     %t = aten.mul.Tensor(self=%p, other=%q);     return (%t, %p);   "
            "block(%p: f64[3], %q: f64[3]):;     %t = aten.silu.default(self=%p);     return (%t, "
            "%t); %y = elementwise_mul(x=%r, y=%a)"));
  }
}

TEST(FiniteDifferences, Scans) {
  constexpr std::string_view kOperands = "%s: f64[2,3], %w: f64[3,3], %b: f64[3], %x: f64[";
  for (
      const char* step : {
          // The weight's gradient is one product, and the bias's one sum.
          "%l = aten.linear.default(input=%c, weight=%v, bias=%a);     %m = elementwise_mul(x=%l, "
          "y=%e);     %n = tanh(x=%m);     return (%n, %n)",
          // The weight is used twice, and in parts.
          "%t = transpose(x=%v, axes=[1,0]);     %p = matmul(x=%c, y=%t);     %q = slice(x=%v, "
          "starts=[1,0], sizes=[2,3], steps=[1,1]);     %m = elementwise_mul(x=%p, y=%q);     %n = "
          "elementwise_add(x=%m, y=%e);     return (%n, %c)",
          // Its gradient is a running sum.
          "%t = sin(x=%v);     %p = matmul(x=%e, y=%t);     %n = elementwise_mul(x=%p, y=%c);     "
          "return (%n, %e)",
          // Nothing is saved, and the carried value is not read.
          "%n = elementwise_add(x=%e, y=%a);     return (%e, %n)",
          "%n = aten.dropout.default(input=%e, p=0.5, train=True);     %m = elementwise_mul(x=%n, "
          "y=%c);     return (%m, %n)",
          "%k, %u = scan(carried=[%c], sequences=[%v], invariants=[%e]);       block(%i: f64[2,3], "
          "%j: f64[3], %f: f64[2,3]):;         %g = elementwise_mul(x=%i, y=%j);         %o = "
          "atan2(x=%g, y=%f);         return (%o, %j);     return (%k, %k)",
      }) {
    for (const auto& [length, reverse] : {std::pair{3, "False"}, {3, "True"}, {1, "True"}}) {
      for (const char* loss : {"elementwise_mul(x=%z, y=%r)", "identity(x=%r)", "identity(x=%z)"}) {
        ExpectFiniteDifferences(
            absl::StrCat(kOperands, length, ",2,3]"),
            absl::StrCat(
                "%r, %z = scan(carried=[%s], sequences=[%x], invariants=[%w, %b], reverse=",
                reverse, ");   block(%c: f64[2,3], %e: f64[2,3], %v: f64[3,3], %a: f64[3]):;     ",
                step, "; %y = ", loss));
      }
    }
  }
}

constexpr std::string_view kLstm =
    "%y, %p, %q = aten.lstm.input(input=%x, hx=[%s, %s], params=[%u, %v, %b, %b, %v, %u, %b, %b], "
    "has_biases=True, num_layers=1, dropout=0, train=True, bidirectional=True, batch_first=False)";

TEST(FiniteDifferences, ARecurrentLayer) {
  ExpectFiniteDifferences("%x: f64[3,2,2], %s: f64[2,2,2], %u: f64[8,2], %v: f64[8,2], %b: f64[8]",
                          kLstm);
}

TEST(Autodiff, TakesARecurrentWeightsGradientOutsideTheLoop) {
  const std::unique_ptr<Module> module =
      Parse("%x: f32[50,3,2], %s: f32[2,3,2], %u: f32[8,2], %v: f32[8,2], %b: f32[8]", kLstm);
  const Value y = module->body().results()[0];
  Differentiate({y}, {Fill(*module, y.sizes(), 1, y.dtype())}, module->body().inputs());
  Ints products;
  for (const Op* op : module->body().ops()) {
    if (!op->Is("scan")) continue;
    products.push_back(std::ranges::count(op->blocks()[0]->ops(), kMatmul, &Op::name));
    EXPECT_EQ((*op)["carried"].values().size(), 2);
  }
  EXPECT_THAT(products, ElementsAre(1, 1, 1, 1));
}

TEST(SymbolicSizes, Primitives) {
  for (const char* body : {
           "%y = reshape(x=%x, shape=[n*h,w])",
           "%y = broadcast_to(x=%x, shape=[h,n,h,w])",
           "%s = reduce_sum(x=%x, axes=[0,2], keep_dims=True); %y = elementwise_mul(x=%x, y=%s)",
           "%s = reduce_max(x=%x, axes=[0,1]); %y = divide(x=%x, y=%s)",
           "%y = slice(x=%x, starts=[n-1,0,w-1], sizes=[1,h,w], steps=[1,1,-1])",
           "%y = slice(x=%x, starts=[0,0,w-1], sizes=[n,(h+1)/2,(w+2)/3], steps=[0,2,-3])",
           "%y = slice(x=%x, starts=[0,1,0], sizes=[n,h-1,w/2], steps=[1,1,2])",
           "%e = exp(x=%x); %y = concat(xs=[%x, %e, %x], axis=1)",
           "%y = pad(x=%x, before=[0,n-1,2], after=[1,0,h], value=3)",
           "%y = reduce_prod(x=%x, axes=[1])",
           "%y = cumsum(x=%x, axis=1)",
           "%i = argsort(x=%x, axis=1); %y = gather(x=%x, indices=[%i], axes=[1])",
           "%y = matmul(x=%x, y=%x, transpose_y=True)",
           "%s = reduce_sum(x=%x, axes=[0]); %y = matmul(x=%x, y=%s, transpose_y=True)",
       }) {
    ExpectOneGradientForAllSizes("%x: f64[n,h,w]", body);
  }
}

TEST(SymbolicSizes, Windows) {
  for (const char* window : {"", ", stride=[2,2], pad_before=[1,1], pad_after=[1,1]",
                             ", stride=[4,3], dilation=[1,2], pad_after=[1,0]"}) {
    ExpectOneGradientForAllSizes(
        "%x: f64[n,4,h,w], %k: f64[6,2,3,2]",
        absl::StrCat("%y = conv2d(x=%x, weight=%k, groups=2", window, ")"));
    for (const char* combine : {"max", "add"}) {
      ExpectOneGradientForAllSizes(
          "%x: f64[n,2,h,w]",
          absl::StrCat("%y = pool2d(x=%x, combine=\"", combine, "\", size=[3,2]", window, ")"));
    }
  }
}

TEST(SymbolicSizes, Composites) {
  for (const char* body : {
           "%y = aten.mean.dim(self=%x, dim=[0,1])",
           "%y = aten.softmax.int(self=%x, dim=1)",
           "%y, %i = aten.max.dim(self=%x, dim=1)",
           "%y = aten.linalg_vector_norm.default(self=%x, dim=[0,2])",
           "%y, %m, %v, %r = standardize(x=%x, axes=[0,2], eps=0.1)",
           "%p = aten.sigmoid.default(self=%x); %y = aten.binary_cross_entropy.default(self=%p, "
           "target=%p)",
           "%y = aten.cross_entropy_loss.default(self=%x, target=%t)",
           "%y, %l = attention(query=%x, key=%x, value=%x, is_causal=True)",
           "%s = reduce_sum(x=%x, axes=[0]); %y = aten.embedding.default(weight=%s, indices=%t, "
           "scale_grad_by_freq=True)",
       }) {
    ExpectOneGradientForAllSizes("%x: f64[n,h,w], %t: i64[n,w]", body);
  }
  ExpectOneGradientForAllSizes(
      "%x: f64[h,n,2], %s: f64[2,n,2], %u: f64[8,2], %v: f64[8,2], %b: f64[8]", kLstm);
}

TEST(Autodiff, FollowsPyTorchAtKinksAndPoles) {
  EXPECT_THAT(GradientAt("%y = aten.relu.default(self=%x)", {0, 1}), ElementsAre(0, 1));
  EXPECT_THAT(GradientAt("%y = aten.clamp.default(self=%x, min=0, max=1)", {0, 1, 2}),
              ElementsAre(1, 1, 0));
  EXPECT_THAT(GradientAt("%y = aten.hardtanh.default(self=%x)", {-1, 0, 1}), ElementsAre(0, 1, 0));
  EXPECT_THAT(GradientAt("%y = aten.amax.default(self=%x)", {2, 1, 2}), ElementsAre(0.5, 0, 0.5));
  EXPECT_THAT(GradientAt("%y, %i = aten.max.dim(self=%x, dim=0)", {2, 1, 2}), ElementsAre(1, 0, 0));
  EXPECT_THAT(GradientAt("%r = reshape(x=%x, shape=[1,1,4]); %y = aten.max_pool1d.default(self=%r, "
                         "kernel_size=[2])",
                         {0, 0, 1, 3}),
              ElementsAre(1, 0, 0, 1));
  EXPECT_THAT(GradientAt("%y = aten.linalg_vector_norm.default(self=%x)", {0, 0}),
              ElementsAre(0, 0));
  for (const char* name : {"elu", "softplus", "mish", "silu"}) {
    EXPECT_THAT(GradientAt(absl::StrCat("%y = aten.", name, ".default(self=%x)"), {-1000, 1000}),
                ElementsAre(0, 1))
        << name;
  }
}

TEST(Autodiff, StopsAtDetachAndAtAPaddingIndex) {
  EXPECT_THAT(
      GradientAt("%d = aten.detach.default(self=%x); %y = elementwise_mul(x=%x, y=%d)", {3}),
      ElementsAre(3));
  EXPECT_THAT(
      GradientAt("%w = reshape(x=%x, shape=[3,1]); %i = constant(value=i64[4]{0, 1, 1, 2}); "
                 "%y = aten.embedding.default(weight=%w, indices=%i, padding_idx=2)",
                 {1, 2, 3}),
      ElementsAre(1, 2, 0));
}

TEST(Autodiff, UsesTheForwardDropoutMask) {
  constexpr std::string_view kBody = "%y = aten.dropout.default(input=%x, p=0.5, train=True)";
  const Floats gradient = GradientAt(kBody, Floats(1024, 1));
  EXPECT_EQ(gradient,
            Evaluate(*Parse("%x: f32[1024]", kBody), {Tensor::Full({DType::kF32, {1024}}, 1)})[0]
                .ToDoubles());
  EXPECT_NEAR(std::ranges::count(gradient, 2), 512, 64);
}

TEST(Autodiff, RefusesALoopInsideALoop) {
  const auto loop_around = [](std::string_view body) {
    return absl::StrCat(R"(
        %y = loop(carried=[%x])
          block(%x: f32[1]):
            %sum = reduce_sum(x=%x, axes=[0])
            %goes_on = aten.lt.Scalar(self=%sum, other=9)
            return (%goes_on)
          block(%x: f32[1]):
            )",
                        body, "\nreturn (%y)\n");
  };
  const std::string nested = loop_around(loop_around("%y = exp(x=%x)"));
  EXPECT_THAT(Guard([&] { GradientAt(nested, {1}); }).message(),
              HasSubstr("has no gradient through a loop inside it"));
}

TEST(Autodiff, NamesAnOpThatHasNoGradient) {
  EXPECT_THAT(
      Guard([] { GradientAt("%y = aten.igamma.default(self=%x, other=%x)", {1}); }).message(),
      HasSubstr("igamma has no gradient for its first operand"));
}

}  // namespace
}  // namespace frit::frontend
