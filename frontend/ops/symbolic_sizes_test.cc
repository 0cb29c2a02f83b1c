// A composite that is decomposed once over symbols must hold at other sizes, and agree there with
// its decomposition for plain sizes, which tests/ops compares with PyTorch.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <memory>
#include <string>

#include "absl/strings/str_join.h"
#include "frit/ir/core/rewriter.h"
#include "frit/ir/core/specialize.h"
#include "frit/ir/error.h"
#include "frit/ir/reference/compare.h"
#include "frit/ir/reference/evaluate.h"
#include "frit/ir/text/text.h"

namespace frit {
namespace {

// Those that a call does not read are left out, so that nothing but the call asks about them.
constexpr std::string_view kInputs[] = {"%x: f32[n,h,w]",
                                        "%v: f32[h]",
                                        "%m: f32[h,w]",
                                        "%square: f32[w,w]",
                                        "%rows: f32[n,h,4]",
                                        "%image: f32[n,4,h,w]",
                                        "%line: f32[n,4,h]",
                                        "%cube: f32[n,4,h,w,h]",
                                        "%even: f32[n,4,2*h,2*w]",
                                        "%grid: f32[n,w,h,2]",
                                        "%mask: bool[h,w]",
                                        "%i: i64[n,h]",
                                        "%j: i64[w]",
                                        "%k: i64[n,h,w]",
                                        "%label: i64[n]",
                                        "%four: f32[4]",
                                        "%weight: f32[4,4]",
                                        "%filter: f32[4,2,3,3]",
                                        "%taps: f32[4,4,3]",
                                        "%block: f32[4,4,3,3,3]",
                                        "%wide: f32[4,4,4,4]",
                                        "%half: f16[h,w]",
                                        "%whole: i32[h,w]",
                                        "%long: f32[n,64]",
                                        "%halved: f32[n,4,(h+1)/2,(w+1)/2]"};

// The ops are in `text`, and the last one's results are the outputs.
std::unique_ptr<Module> Parse(std::string_view text, const Ints& hints) {
  Strings inputs = {"%sizes: bool[n,h,w]"};
  for (std::string_view input : kInputs) {
    const std::string_view name = input.substr(0, input.find(':'));
    if (std::ranges::any_of(std::string_view(",)]"), [&](char end) {
          return text.find(absl::StrCat(name, std::string(1, end))) != std::string_view::npos;
        })) {
      inputs.emplace_back(input);
    }
  }
  std::string source;
  for (size_t index = 0; index < hints.size(); ++index) {
    absl::StrAppend(&source, "symbol ", std::string(1, "nhw"[index]), " in [1, inf] hint ",
                    hints[index], "\n");
  }
  absl::StrAppend(&source, "graph(", absl::StrJoin(inputs, ", "), "):\n",
                  text.starts_with('%') ? "" : "%y = aten.", text, "\nreturn ()\n");
  std::unique_ptr<Module> module = OrThrow(ParseModule(source));
  const Values results = module->body().return_op().previous()->results();
  module->SetOutputs(results, std::vector<OutputName>(results.size()));
  return module;
}

std::unique_ptr<Module> Decomposed(std::string_view text, const Ints& hints) {
  std::unique_ptr<Module> module = Parse(text, hints);
  ApplyRule(*module, [](Op& op, Rewriter& rewriter) {
    if (!op.def().is_composite()) return false;
    rewriter.Replace(op, op.def().decompose(op));
    return true;
  });
  return module;
}

// Each size is `least` more than here. The first three are also the hints.
const std::array<Ints, 6> kExcesses = {
    {{0, 0, 0}, {3, 3, 3}, {1, 6, 4}, {0, 1, 10}, {2, 12, 0}, {1, 7, 15}}};

Ints SizesFor(const Ints& excess, int64_t least) {
  return {1 + excess[0], least + excess[1], least + excess[2]};
}

// For every n, and for every h and w from `least` up.
void ExpectGeneral(std::string_view text, int64_t least = 1) {
  SCOPED_TRACE(text);
  const absl::Status status = Guard([&] {
    std::vector<std::unique_ptr<Module>> general;
    for (int index = 0; index < 3; ++index)
      general.push_back(Decomposed(text, SizesFor(kExcesses[index], least)));
    for (const Ints& excess : kExcesses) {
      const Ints sizes = SizesFor(excess, least);
      const std::unique_ptr<Module> fixed = Specialize(*Parse(text, sizes), sizes);
      const Tensors inputs = SeededInputs(*fixed);
      const Tensors expected = Evaluate(*fixed, inputs);
      for (const std::unique_ptr<Module>& module : general) {
        const Tensors actual = Evaluate(*Specialize(*module, sizes), inputs);
        for (size_t index = 0; index < expected.size(); ++index) {
          const auto mismatch =
              FindMismatch(actual[index], expected[index], {.rtol = 1e-5, .atol = 1e-5});
          Require(!mismatch, "at ", ToString(sizes), " from ", ToString(module->symbols().hints()),
                  ", ", mismatch.value_or(""));
        }
      }
    }
  });
  EXPECT_TRUE(status.ok()) << status.message();
}

TEST(SymbolicSizes, Views) {
  for (std::string_view text : {
           "view.default(self=%x, size=[-1, w])",
           "reshape.default(self=%image, shape=[n, 2, 2, -1])",
           "flatten.using_ints(self=%x, start_dim=1)",
           "unflatten.int(self=%even, dim=2, sizes=[-1, 2])",
           "%u = aten.unsqueeze.default(self=%x, dim=1) %y = aten.squeeze.dim(self=%u, dim=1)",
           "expand.default(self=%m, size=[n, -1, w])",
           "expand_as.default(self=%m, other=%x)",
           "%p, %q = aten.meshgrid.default(tensors=[%v, %j])",
           "repeat.default(self=%m, repeats=[n, 2, h])",
           "tile.default(self=%x, dims=[n])",
           "repeat_interleave.self_int(self=%m, repeats=n, dim=0)",
           "flip.default(self=%x, dims=[0, 2])",
           "pixel_shuffle.default(self=%image, upscale_factor=2)",
           "pixel_unshuffle.default(self=%even, downscale_factor=2)",
           "channel_shuffle.default(self=%image, groups=2)",
           "as_strided.default(self=%x, size=[w, h], stride=[1, w])",
           "diagonal.default(self=%x, dim1=1, dim2=2)",
           "diag_embed.default(self=%m, offset=1)",
       }) {
    ExpectGeneral(text);
  }
  ExpectGeneral("unfold.default(self=%x, dimension=1, size=3, step=2)", 3);
  ExpectGeneral("diagonal.default(self=%m, offset=-2)", 3);
}

TEST(SymbolicSizes, SlicesAndJoins) {
  for (std::string_view text : {
           "slice.Tensor(self=%x, dim=1, start=0, end=9223372036854775807)",
           ("%f = aten.ravel.default(self=%x) %y = aten.slice.Tensor(self=%f, "
            "start=-9223372036854775807, end=9223372036854775807, step=3)"),
           "slice.Tensor(self=%x, dim=1, end=5, step=2)",
           "slice.Tensor(self=%x, dim=2, start=-3)",
           "slice.Tensor(self=%x, dim=2, end=h)",
           "slice.Tensor(self=%long, dim=1, start=-h)",
           "select.int(self=%x, dim=1, index=-1)",
           "select.int(self=%x, dim=2, index=w - 1)",
           "narrow.default(self=%long, dim=1, start=w, length=h)",
           "slice_scatter.default(self=%long, src=%v, dim=1, start=w - 1, end=w + h - 1)",
           "select_scatter.default(self=%x, src=%m, dim=0, index=0)",
           "%p, %q = aten.chunk.default(self=%even, chunks=2, dim=2)",
           "%p, %q = aten.split.Tensor(self=%even, split_size=w, dim=3)",
           "%p, %q = aten.split_with_sizes.default(self=%even, split_sizes=[1, 2*w - 1], dim=3)",
           "cat.default(tensors=[%x, %rows, %x], dim=2)",
           "stack.default(tensors=[%x, %x], dim=1)",
           "roll.default(self=%x, shifts=[2, -1], dims=[1, 2])",
           "roll.default(self=%x, shifts=[h])",
           "constant_pad_nd.default(self=%x, pad=[1, 2, 0, (7 - h % 7) % 7], value=3)",
           "pad.default(self=%x, pad=[2, h], mode=\"replicate\")",
           "pad.default(self=%x, pad=[1, 1], mode=\"circular\")",
           "glu.default(self=%even)",
       }) {
    ExpectGeneral(text);
  }
  for (std::string_view text : {
           "slice.Tensor(self=%x, dim=1, start=1, end=-1)",
           "%p, %q = aten.chunk.default(self=%x, chunks=2, dim=2)",
           "%p, %q, %r = aten.tensor_split.sections(self=%x, sections=3, dim=1)",
           "%p, %q = aten.tensor_split.indices(self=%x, indices=[2], dim=1)",
           "constant_pad_nd.default(self=%x, pad=[-1, 2, 1, -2])",
           "reflection_pad2d.default(self=%image, padding=[2, 1, 0, 2])",
           "diff.default(self=%x, n=2)",
       }) {
    ExpectGeneral(text, 3);
  }
}

TEST(SymbolicSizes, SizesAsNumbers) {
  for (std::string_view text : {
           "mul.Tensor(self=%x, other=h)",
           "div.Tensor(self=%whole, other=n*w)",
           "add.Tensor(self=%half, other=%half, alpha=n)",
           "floor_divide.default(self=%whole, other=h)",
           "pow.Tensor_Scalar(self=%x, exponent=n)",
           "lt.Scalar(self=%k, other=h - 1)",
           "clamp.default(self=%whole, min=1 - n, max=w)",
           "where.ScalarOther(condition=%mask, self=%m, other=w)",
           "masked_fill.Scalar(self=%x, mask=%mask, value=n)",
           "full.default(size=[n, h], fill_value=w)",
           "full_like.default(self=%half, fill_value=n)",
           "fill.Scalar(self=%m, value=h)",
           "scalar_tensor.default(s=h*w, dtype=f32)",
           "new_ones.default(self=%x, size=[w, 2])",
           "arange.default(end=h)",
           "arange.start_step(start=w, end=w + 2*h, step=3, dtype=f32)",
           "arange.start_step(start=h - 1, end=-1.0, step=-1)",
           "linspace.default(start=-1, end=w, steps=h)",
           "eye.m(n=h, m=w)",
           "tril.default(self=%x, diagonal=w - h)",
           "one_hot.default(self=%i, num_classes=w + 200)",
           "randn.default(size=[n, h])",
           "randint.default(high=w, size=[h])",
           "randperm.default(n=h)",
           "dropout.default(input=%x, p=0.5, train=True)",
           "feature_dropout.default(input=%x, p=0.5, train=True)",
       }) {
    ExpectGeneral(text);
  }
}

TEST(SymbolicSizes, ReductionsNormsAndLosses) {
  for (std::string_view text : {
           "mean.dim(self=%x, dim=[0, 2])",
           "%p, %q = aten.var_mean.correction(self=%x, dim=[1], correction=1.5)",
           "argmax.default(self=%x)",
           "%p, %q = aten.max.dim(self=%x, dim=1)",
           "logsumexp.default(self=%x, dim=[1])",
           "linalg_vector_norm.default(self=%x, ord=3, dim=[2])",
           "cumsum.default(self=%x, dim=1)",
           "cumprod.default(self=%x, dim=1)",
           "cdist.default(x1=%m, x2=%square)",
           "softmax.int(self=%x, dim=-1)",
           "%p, %q = aten.sort.default(self=%x)",
           "%p, %q = aten.topk.default(self=%x, k=min(w, 3))",
           "layer_norm.default(input=%x, normalized_shape=[h, w], weight=%m)",
           "rms_norm.default(input=%rows, normalized_shape=[4], weight=%four)",
           "group_norm.default(input=%image, num_groups=2, weight=%four)",
           ("instance_norm.default(input=%image, weight=%four, bias=None, running_mean=None, "
            "running_var=None, use_input_stats=True, momentum=0.1, eps=0.01, cudnn_enabled=False)"),
           ("%p, %q, %r, %s, %t = aten._native_batch_norm_legit_functional.default(input=%image, "
            "weight=%four, bias=None, running_mean=%four, running_var=%four, training=True, "
            "momentum=0.1, eps=0.01)"),
           "cosine_similarity.default(x1=%x, x2=%m)",
           "mse_loss.default(self=%x, target=%x)",
           "cross_entropy_loss.default(self=%long, target=%label, label_smoothing=0.1)",
           "cross_entropy_loss.default(self=%x, target=%x, label_smoothing=0.1)",
       }) {
    ExpectGeneral(text);
  }
}

TEST(SymbolicSizes, ProductsAndIndexing) {
  for (std::string_view text : {
           "linear.default(input=%rows, weight=%weight, bias=%four)",
           "matmul.default(self=%x, other=%square)",
           "matmul.default(self=%v, other=%x)",
           "addmm.default(self=%m, mat1=%m, mat2=%square)",
           "einsum.default(equation=\"nhw,nhc->ncw\", tensors=[%x, %rows])",
           "tensordot.default(self=%x, other=%m, dims_self=[1], dims_other=[0])",
           "embedding.default(weight=%m, indices=%i)",
           ("%s = aten.rsub.Scalar(self=%j, other=-1) %t = aten.clamp.default(self=%s, min=-h, "
            "max=-1) %y = aten.index.Tensor(self=%x, indices=[None, %t])"),
           "index_select.default(self=%x, dim=1, index=%j)",
           "gather.default(self=%x, dim=2, index=%k)",
           "take_along_dim.default(self=%x, indices=%k, dim=1)",
           "index_put.default(self=%m, indices=[%j], values=%square, accumulate=True)",
           "index_add.default(self=%m, dim=0, index=%j, source=%square)",
           "scatter_reduce.two(self=%x, dim=1, index=%k, src=%x, reduce=\"mean\")",
           "masked_scatter.default(self=%m, mask=%mask, source=%x)",
           ("%s = aten.arange.default(end=w) %t = aten.remainder.Scalar(self=%s, other=h) %o = "
            "aten.zeros_like.default(self=%label) %y = aten._embedding_bag.default(weight=%m, "
            "indices=%t, offsets=%o, mode=2)"),
       }) {
    ExpectGeneral(text);
  }
}

TEST(SymbolicSizes, Windows) {
  for (std::string_view text : {
           "conv1d.default(input=%line, weight=%taps, bias=%four, stride=[2], padding=[1])",
           "conv2d.padding(input=%image, weight=%filter, padding=\"same\", groups=2)",
           "conv3d.default(input=%cube, weight=%block, stride=[2], padding=[1])",
           "conv_transpose2d.input(input=%image, weight=%wide, stride=[2], padding=[1])",
           ("conv_transpose2d.input(input=%image, weight=%filter, stride=[2], padding=[1], "
            "output_padding=[1])"),
           ("%y = conv2d_backward_data(grad=%halved, weight=%filter, shape=[n,4,h,w], groups=2, "
            "stride=[2,2], pad_before=[1,1], pad_after=[1,1])"),
           ("%y = conv2d_backward_data(grad=%halved, weight=%wide, shape=[n,4,h,w], stride=[2,2], "
            "pad_before=[1,0], pad_after=[2,3])"),
           "%y = conv2d_backward_filter(grad=%halved, x=%image, shape=[4,2,3,3], groups=2, "
           "stride=[2,2], pad_before=[1,1], pad_after=[1,1])",
           "%c = aten.im2col.default(self=%image, kernel_size=[3], dilation=[1], padding=[1], "
           "stride=[2]) %y = aten.col2im.default(self=%c, output_size=[h, w], kernel_size=[3], "
           "dilation=[1], padding=[1], stride=[2])",
           "max_pool2d.default(self=%image, kernel_size=[3], stride=[2], padding=[1], "
           "ceil_mode=True)",
           "%p, %q = aten.max_pool2d_with_indices.default(self=%image, kernel_size=[2], "
           "ceil_mode=True)",
           "avg_pool2d.default(self=%image, kernel_size=[2], stride=[3], padding=[1], "
           "ceil_mode=True)",
           "avg_pool3d.default(self=%cube, kernel_size=[3], stride=[2], padding=[1], "
           "count_include_pad=False)",
           "avg_pool2d.default(self=%image, kernel_size=[h, w])",
           "max_pool1d.default(self=%line, kernel_size=[h])",
           "adaptive_avg_pool2d.default(self=%image, output_size=[1, 1])",
           "adaptive_avg_pool2d.default(self=%image, output_size=[3, 7])",
           "adaptive_avg_pool2d.default(self=%even, output_size=[w, 2])",
           "%p, %q = aten.adaptive_max_pool2d.default(self=%image, output_size=[n, 4])",
       }) {
    ExpectGeneral(text);
  }
}

TEST(SymbolicSizes, Resampling) {
  for (std::string_view text : {
           "upsample_nearest2d.vec(input=%image, output_size=None, scale_factors=[2.0, 3.0])",
           "upsample_nearest2d.default(self=%image, output_size=[w, 4*w])",
           "_upsample_nearest_exact1d.vec(input=%line, output_size=None, scale_factors=[1.5])",
           "upsample_bilinear2d.vec(input=%image, output_size=None, align_corners=False, "
           "scale_factors=[2.0, 1.125])",
           "upsample_bilinear2d.default(self=%image, output_size=[w, 5], align_corners=True)",
           "upsample_linear1d.vec(input=%line, output_size=[w], align_corners=False, "
           "scale_factors=None)",
           "upsample_bicubic2d.default(self=%wide, output_size=[h, w], align_corners=False)",
           "_upsample_bilinear2d_aa.default(self=%image, output_size=[3, h], align_corners=False)",
           "_upsample_bicubic2d_aa.default(self=%image, output_size=[w, 2], align_corners=True)",
           "_upsample_bicubic2d_aa.vec(input=%even, output_size=None, align_corners=False, "
           "scale_factors=[0.5, 1.125])",
           "grid_sampler.default(input=%image, grid=%grid, interpolation_mode=0, padding_mode=2, "
           "align_corners=True)",
           "grid_sampler.default(input=%image, grid=%grid, interpolation_mode=2, padding_mode=0, "
           "align_corners=False)",
       }) {
    ExpectGeneral(text);
  }
}

TEST(SymbolicSizes, GuardWhatTheMeaningDependsOn) {
  struct Case {
    std::string_view text;
    Ints admitted;
    Ints refused;
  };
  const Case cases[] = {
      {"squeeze.dim(self=%x, dim=1)", {1, 9, 1}, {2, 1, 6}},
      {"%p, %q = aten.unbind.int(self=%x)", {2, 9, 1}, {3, 4, 6}},
      {"%p, %q = aten.split.Tensor(self=%x, split_size=4, dim=2)", {1, 1, 8}, {2, 4, 9}},
      {"view.default(self=%x, size=[n, h/2, 2, w/3, 3])", {1, 10, 15}, {2, 5, 6}},
      {"pixel_unshuffle.default(self=%image, downscale_factor=2)", {1, 10, 2}, {2, 4, 7}},
      {"add.Tensor(self=%whole, other=%whole, alpha=n)", {1 << 30, 1, 1}, {int64_t{1} << 31, 4, 6}},
      {"upsample_nearest1d.vec(input=%line, output_size=None, scale_factors=[0.7])",
       {1, 4, 1},
       {2, 90, 6}},
  };
  for (const auto& [text, admitted, refused] : cases) {
    const std::unique_ptr<Module> module = Decomposed(text, {2, 4, 6});
    EXPECT_EQ(module->symbols().GuardBrokenBy(admitted), std::nullopt) << text;
    EXPECT_NE(module->symbols().GuardBrokenBy(refused), std::nullopt) << text;
  }
}

}  // namespace
}  // namespace frit
