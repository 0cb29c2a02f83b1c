#include "frit/backends/cuda/test_programs.h"

#include <cstdlib>

#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"

namespace frit::cuda {
namespace {

using namespace testing_support;
using enum DType;

// Whole numbers in [0, limit), whose sums are exact.
Tensor Wholes(const Shape& shape, DType dtype = kF32, int64_t limit = 5) {
  Ints values = Iota(NumElements(shape));
  for (int64_t& value : values) value = (value * value / 7 + value / 3) % 1000003 % limit;
  return Tensor::FromInts({dtype, shape}, values);
}

Values SplitSums(const AddInput& input) {
  const Value images = input(Wholes({12, 17, 4096}));
  const Value doubled = images * 2;
  return {doubled, ReduceSum(doubled, {0, 2}) + 1, ReduceMax(doubled, {0, 2}),
          Matmul(input(Wholes({20, 1024})), input(Wholes({1024, 40}))),
          ReduceSum(input(Wholes({4100, 8})), {0})};
}

Values KeptRows(const AddInput& input) {
  Values outputs;
  for (const Shape& shape : {Shape{5, 768}, {2, 5000}, {1, 32768}, {2, 40000}, {2, 96, 64}}) {
    const Value x = Cast(input(Wholes(shape, shape[1] == 768 ? kBF16 : kF32)), kF32);
    const Value below = x - ReduceMax(x, {1}, kKeepDims);
    outputs.push_back(below * ReduceSum(below, {1}, kKeepDims));
  }
  return outputs;
}

Values ManyRows(const AddInput& input) {
  return {ReduceSum(input(Wholes({33000, 16})), {1}), ReduceSum(input(Wholes({3, 70000})), {0}),
          -input(Wholes({600001}, kI16))};
}

Values Transposes(const AddInput& input) {
  const auto swapped = [&](const Shape& shape, DType dtype) {
    return SwapAxes(input(Wholes(shape, dtype, 251)), -1, -2);
  };
  return {swapped({520, 528}, kBF16), swapped({3, 2000, 3}, kF32),
          swapped({40, 72}, kF32) * swapped({40, 72}, kF32) + input(Wholes({72, 40})),
          Pad(swapped({36, 36}, kF32), {1, 4}, {0, 4}, 7)};
}

Values OffsetViews(const AddInput& input) {
  const Value whole = input(Wholes({300}, kF32, 97));
  Values pieces;
  for (int64_t start = 0; start < 70; ++start) pieces.push_back(SliceAxis(whole, 0, start, 8));
  const Value rows = input(Wholes({6, 64}, kF16, 97));
  return {Concat(pieces, 0),
          Concat({-SliceAxis(rows, 1, 32, 32), SliceAxis(rows, 1, 0, 32)}, 1) * rows};
}

Values LongScans(const AddInput& input) {
  return {Cumsum(input(Wholes({2, 9001})), 1), Cumsum(input(Wholes({700, 9}, kI8)), 0),
          Cumsum(input(Wholes({100, 3}, kF16)), 0)};
}

Values LongSorts(const AddInput& input) {
  return {Argsort(input(Wholes({2, 1100}, kF32, 300)) - 150, 1, true),
          Argsort(input(Wholes({257, 3}, kI64, 40)) - 20, 0, false)};
}

Values CollidingScatters(const AddInput& input) {
  const Value rows = input(Wholes({300}, kI64, 11));
  Values outputs;
  for (const auto& [combine, dtype] :
       {std::pair{"add", kBF16}, {"mul", kI16}, {"max", kBool}, {"min", kF64}, {"assign", kF32}}) {
    outputs.push_back(Scatter(input(Wholes({2, 13, 3}, dtype)), {rows}, {1},
                              input(Wholes({300, 2, 3}, dtype)), combine));
  }
  outputs.push_back(
      Scatter(input(Wholes({4})), {input(Wholes({0}, kI64))}, {0}, input(Wholes({0})), "add"));
  return outputs;
}

}  // namespace

std::vector<KernelCase> ScheduleCases() {
  std::vector<KernelCase> cases;
  for (const auto& [name, body] : {std::pair{"split sums", &SplitSums},
                                   {"kept rows", &KeptRows},
                                   {"many rows", &ManyRows},
                                   {"transposes", &Transposes},
                                   {"offset views", &OffsetViews},
                                   {"long scans", &LongScans},
                                   {"long sorts", &LongSorts},
                                   {"colliding scatters", &CollidingScatters}}) {
    cases.push_back(MakeCase(name, body));
    cases.back().tolerance = {.rtol = 0, .atol = 0};
  }
  return cases;
}

std::vector<KernelCase> RandomCases() {
  const char* count = std::getenv("FRIT_RANDOM_CASES");
  std::vector<KernelCase> cases;
  while (std::ssize(cases) < (count != nullptr ? std::atoi(count) : 60)) {
    cases.push_back(RandomCase(cases.size()));
  }
  return cases;
}

std::shared_ptr<const runtime::Executable> CompileCase(const KernelCase& test,
                                                       const CompileOptions& options) {
  const Strings names = {"AutoBroadcast", "DeadCodeEliminate", "ReduceSplit",
                         "OpFusionPass",  "FusionMergePass",   "SingleGroupOptimizePass"};
  return OrThrow(
      Compile(OrThrow(passes::Optimize(test.program, {}, options.target, names)), options));
}

}  // namespace frit::cuda
