// Ops that are the same op on the parts: those that are linear, and products.

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "absl/strings/match.h"
#include "frit/frontend/import/complex/rules.h"

namespace frit::complex_ops {
namespace {

bool IsOneOf(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

// Whether the result's elements are made from it. An index or a mask only picks among them.
bool HoldsElements(const Input& input) {
  if (input.argument.Is<Value>() || input.argument.Is<Values>())
    return !IsOneOf(input.name, {"condition", "index", "indices", "mask", "repeats"});
  return IsOneOf(input.name, {"self", "other", "value", "fill", "fill_value", "s"});
}

Arguments PartsOf(const Call& call, Part part) {
  Arguments arguments;
  for (const Input& input : call.inputs) {
    const bool has_elements = HoldsElements(input);
    if (input.name == "reduce") Refuse();
    if (!has_elements && input.IsComplex() && !input.argument.Is<DType>())
      Unsupported("its '", input.name, "' is complex");
    arguments.push_back(has_elements ? PartOf(input, part) : input.argument);
  }
  return arguments;
}

bool GivesComplex(const Call& call) {
  if (!call["dtype"].is_none()) return call.Find("dtype").IsComplex();
  if (call.symbol() == "type_as" || call.name == "aten.to.other")
    return call.Find("other").IsComplex();
  return call.inputs[0].IsComplex() || (call.symbol() != "copy" && !call.symbol().ends_with("_as"));
}

Results ByParts(const Call& call) {
  if (call.name == "aten.view.dtype") Refuse();
  const Op& real = CreateLike(call, PartsOf(call, kReal));
  const Op& imaginary = CreateLike(call, PartsOf(call, kImaginary));
  Results results;
  for (Value x : real.results()) {
    const Value y = imaginary.result(x.index());
    // A cast to a real dtype drops the imaginary part, unless that dtype is bool.
    results.push_back(GivesComplex(call) ? Result{aten::Pairs(x, y), true, &real}
                                         : Result{x.dtype() == DType::kBool ? x | y : x});
  }
  return results;
}

Results WithNoImaginaryPart(const Call& call) {
  const Value x = CreateLike(call, PartsOf(call, kReal)).result();
  return GivesComplex(call) ? FromPairs(aten::Pairs(x, {})) : FromReal(x);
}

Results Normal(const Call& call) {
  return GivesComplex(call) ? FromPairs(ByParts(call)[0].value * std::sqrt(0.5)) : ByParts(call);
}

Results Adjoint(const Call& call) { return FromPairs(aten::Conjugate(ByParts(call)[0].value)); }

// The sum over each choice of a part of each factor, times i to the number of imaginary ones.
Results Product(const Call& call) {
  constexpr int kMostFactors = 6;
  const std::string_view addend =
      call["bias"].is_none() && absl::StrContains(call.symbol(), "add") ? "self" : "bias";
  int count = 0;
  for (const Input& input : call.inputs) {
    if (input.IsComplex() && !HoldsElements(input)) Refuse();
    if (input.name != addend) count += static_cast<int>(std::ranges::count(input.is_complex, true));
  }
  if (count == 0 || count > kMostFactors) Refuse();
  Value sums[2];
  for (unsigned choice = 0; choice < 1U << count; ++choice) {
    unsigned left = choice;
    const auto chosen = [&](const Input& input, Value x, size_t index) {
      return input.IsComplex(index)
                 ? PartOf(x, static_cast<Part>(std::exchange(left, left / 2) % 2))
                 : x;
    };
    Arguments arguments;
    for (const Input& input : call.inputs) {
      Argument& argument = arguments.emplace_back(input.argument);
      if (input.name == addend && argument.Is<Value>()) {
        // The first two terms each take a part of it.
        const Value part = PartOf(input, choice == 0 ? kReal : kImaginary).value();
        argument = choice < 2 ? part : Fill(call.module, part.sizes(), 0, part.dtype());
      } else if (argument.Is<Value>()) {
        argument = chosen(input, argument.value(), 0);
      } else if (argument.Is<Values>()) {
        Values factors;
        for (Value x : argument.values()) factors.push_back(chosen(input, x, factors.size()));
        argument = factors;
      }
    }
    const Value term = CreateLike(call, arguments).result();
    const int power = std::popcount(choice);
    Value& sum = sums[power % 2];
    sum = !sum ? term : power % 4 < 2 ? sum + term : sum - term;
  }
  return FromPairs(aten::Pairs(sums[0], sums[1]));
}

Results ConjugateDot(const Call& call) {
  Call dot = call;
  dot.inputs[0].argument = aten::Conjugate(call.inputs[0].argument.value());
  return Product(dot);
}

// The variance is the sum of those of the parts.
Results Spread(const Call& call) {
  const Value x = CreateLike(call, PartsOf(call, kReal)).result();
  const Value y = CreateLike(call, PartsOf(call, kImaginary)).result();
  return FromReal(call.symbol() == "var" ? x + y : aten::Aten("hypot.default", {x, y}));
}

}  // namespace

Rules LinearRules() {
  return {
      {"_reshape_alias _to_copy _unsafe_index _unsafe_index_put _unsafe_masked_index "
       "_unsafe_masked_index_put_accumulate _unsafe_view add alias as_strided as_strided_scatter "
       "broadcast_to cat chunk clone constant_pad_nd contiguous copy cumsum detach diag "
       "diag_embed diagonal diagonal_scatter diff dstack empty empty_like empty_strided expand "
       "expand_as fft_fftshift fft_ifftshift fill flatten flip fliplr flipud full full_like "
       "gather hstack index index_add index_copy index_fill index_put index_select lift_fresh "
       "lift_fresh_copy mT masked_fill masked_scatter masked_select mean movedim narrow neg "
       "new_empty new_empty_strided new_full new_zeros numpy_T pad permute positive rand "
       "rand_like ravel reflection_pad1d reflection_pad2d repeat repeat_interleave reshape "
       "reshape_as resolve_conj resolve_neg roll rot90 rsub scalar_tensor scatter scatter_add "
       "select select_scatter slice slice_scatter split split_with_sizes squeeze stack sub sum "
       "t take take_along_dim tensor_split tile to trace transpose tril triu type_as unbind "
       "unflatten unfold unfold_backward unsqueeze view view_as vstack where zero zeros zeros_like",
       ByParts},
      {"arange eye new_ones ones ones_like", WithNoImaginaryPart},
      {"randn randn_like", Normal},
      {"mH matrix_H", Adjoint},
      {"addmm addmv baddbmm bmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d "
       "conv_transpose3d convolution dot einsum inner kron linear matmul mm mv outer tensordot",
       Product},
      {"vdot", ConjugateDot},
      {"std var", Spread}};
}

}  // namespace frit::complex_ops
