#include "frit/backends/testing/kernel_cases.h"

#include <cmath>
#include <limits>
#include <random>

#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"
#include "frit/ir/reference/evaluate.h"

namespace frit::testing_support {
namespace {

using enum DType;

Tensor SpecialValues(DType dtype) {
  constexpr double kInf = std::numeric_limits<double>::infinity();
  if (IsFloat(dtype)) {
    return Tensor::FromDoubles(
        {dtype, {19}}, {0, -0.0, 1, -1, 0.5, -2.5, 1.5, 3, 0.3, -7.25, 1e-3, 200, -130, 3e9, -1e30,
                        1e-40, kInf, -kInf, std::nan("")});
  }
  return Tensor::FromInts({dtype, {13}},
                          {0, 1, -1, 2, -7, 5, 7, 8, 31, 64, 100, Scalar::Lowest(dtype).AsInt(),
                           Scalar::Highest(dtype).AsInt()});
}

Tensor Normal(const Shape& shape, DType dtype = kF32, double mean = 0) {
  std::mt19937 engine(NumElements(shape) + shape.size());
  std::normal_distribution<double> distribution(mean);
  Floats values(NumElements(shape));
  for (double& value : values) value = distribution(engine);
  return Tensor::FromDoubles({dtype, shape}, values);
}

Tensor Indices(const Shape& shape, int64_t limit) {
  Ints values = Iota(NumElements(shape));
  for (int64_t& value : values) value = (value * value + 3) % limit;
  return Tensor::FromInts({kI64, shape}, values);
}

Value Softmax(Value x, int64_t axis) {
  const Value e = Exp(x - ReduceMax(x, {axis}, kKeepDims));
  return e * (1 / ReduceSum(e, {axis}, kKeepDims));
}

Value Normalize(Value x, const Ints& axes) {
  const int64_t count = NumElements(Permute(x.shape(), axes));
  const Value centered = x - ReduceSum(x, axes, kKeepDims) / count;
  return centered * (1 / Sqrt(ReduceSum(centered * centered, axes, kKeepDims) / count + 1e-5));
}

class CaseList {
 public:
  void Add(std::string_view kind, const Shape& shape,
           const std::function<Values(const AddInput&)>& body) {
    cases.push_back(MakeCase(absl::StrCat(kind, " ", ToString(shape)), body));
  }
  std::vector<KernelCase> cases;
};

void AddReductions(CaseList& list) {
  for (const Shape& shape : {Shape{3, 1}, {5, 7}, {9, 33}, {70, 197}, {3, 2048}, {2, 40001}}) {
    list.Add("rows", shape, [&](const AddInput& input) {
      const Value sum = input(Normal(shape)) + input(Normal({shape[1]}));
      return Values{sum, Normalize(sum, {1}), Softmax(input(Normal(shape, kF32, 1)) * 3, 1)};
    });
  }
  for (const Shape& shape : {Shape{2, 37, 5, 9}, {4, 8, 16, 16}}) {
    list.Add("middle axes", shape, [&](const AddInput& input) {
      return Values{Softmax(input(Normal(shape)), 1), Normalize(input(Normal(shape)), {0, 2, 3}),
                    Normalize(input(Normal(shape)), {0, 1, 2})};
    });
  }
  for (const Shape& shape : {Shape{100003}, {1 << 18}, {4099, 130}, {3000, 3}, {40, 3, 5000}}) {
    list.Add("long sums", shape, [&](const AddInput& input) {
      const Value x = input(Normal(shape, kF32, 100));
      return Values{ReduceSum(x, {0}), ReduceMax(Abs(x), Iota(x.rank())),
                    ReduceSum(x, x.rank() == 3 ? Ints{0, 2} : Iota(x.rank()))};
    });
  }
  for (DType dtype : kAllDTypes) {
    list.Add(absl::StrCat("extremes of ", dtype), {}, [&](const AddInput& input) {
      const Value x = input(SpecialValues(dtype));
      const Value some = SliceAxis(x, 0, 0, x.size(0) - 1);
      return Values{ReduceMax(x, {0}),
                    ReduceMin(x, {0}),
                    ReduceMax(some, {0}),
                    ReduceMin(some, {0}),
                    ReduceMax(SliceAxis(x, 0, 0, 0), {0}),
                    Argsort(x, 0, true),
                    Argsort(x, 0, false)};
    });
  }
}

void AddMovement(CaseList& list) {
  list.Add("a register that is all padding", {}, [&](const AddInput& input) {
    const Value row =
        Pad(input(Normal({1, 3}, kF64)), {0, 5}, {0, 0}, 0) + input(Normal({1, 8}, kF64));
    return Values{input(Normal({3, 8}, kF64)) + Pad(row, {1, 0}, {1, 0}, 0)};
  });
  for (const Shape& shape : {Shape{2, 3, 5}, {2, 67, 41}, {3, 64, 128}}) {
    for (DType dtype : {kF32, kF16, kF64, kBool}) {
      list.Add(absl::StrCat("views of ", dtype), shape, [&](const AddInput& input) {
        const auto x = [&] { return input(Normal(shape, dtype)); };
        return Values{Transpose(x(), {0, 2, 1}), Max(Transpose(x(), {2, 1, 0}), 0),
                      SliceAxis(x(), 2, shape[2] - 1, shape[2], -1),
                      Pad(x(), {0, 1, 2}, {1, 0, 3}, 1)};
      });
    }
    list.Add("concat", shape, [&](const AddInput& input) {
      const Value x = input(Normal(shape));
      const Value rotated = Concat({-SliceAxis(x, 2, 2, shape[2] - 2), SliceAxis(x, 2, 0, 2)}, 2);
      return Values{rotated * x, Concat({x, x}, 1), Concat(Values(11, x), 2), Cumsum(x, 1),
                    Cumsum(x, 2)};
    });
    list.Add("indexing", shape, [&](const AddInput& input) {
      const Value x = input(Normal(shape));
      const Value rows = input(Indices({4, 9}, shape[1]));
      const Value columns = input(Indices({9}, shape[2]));
      const Value picked = Gather(x, {rows, columns}, {1, 2});
      return Values{Normalize(Gather(x, {rows}, {1}), {3}), picked,
                    Scatter(x, {rows, columns}, {1, 2}, picked, "add"),
                    Scatter(x, {rows}, {1}, input(Normal({4, 9, shape[0], shape[2]})), "assign")};
    });
    list.Add("random", shape, [&](const AddInput& input) {
      const Value x = input(Normal(shape));
      const Value noise = UniformRandom(x.module(), shape);
      return Values{Select(Less(noise, 0.5), x, 0), Transpose(noise, {2, 0, 1}),
                    UniformRandom(x.module(), {3})};
    });
  }
}

// Elements that lie near one another are moved by shuffles of whole vectors.
void AddShortStrides(CaseList& list) {
  for (const int64_t length : {7, 37, 128}) {
    for (DType dtype : {kF32, kBF16, kF64}) {
      for (const int64_t step : {2, 3, 4}) {
        const Shape shape = {19, length, step};
        list.Add(absl::StrCat("short strides of ", dtype), shape, [&](const AddInput& input) {
          const Value wide = input(Normal({19, length * step}, dtype));
          const Value planes = input(Normal({19, step, length}, dtype));
          Ints nearby = Iota(length * step);
          for (int64_t& source : nearby) source /= step;
          const Value sources =
              Constant(wide.module(), Tensor::FromInts({kI64, {length * step}}, nearby));
          return Values{-SliceAxis(wide, 1, step - 1, length, step),
                        -Transpose(planes, {0, 2, 1}),
                        -Transpose(input(Normal(shape, dtype)), {0, 2, 1}),
                        Transpose(Gather(wide, {sources}, {1}), {1, 0}),
                        Pad(Transpose(wide, {1, 0}), {1, 2}, {3, 1}, 1),
                        Concat({SliceAxis(wide, 1, step, step, -1), wide,
                                SliceAxis(wide, 1, length - 1, step, 0)},
                               1),
                        Transpose(SliceAxis(wide, 1, length - 1, length, -1), {1, 0})};
        });
      }
    }
  }
}

void AddContractions(CaseList& list) {
  for (const Shape& mnk : {Shape{1, 37, 100}, {7, 1, 33}, {5, 3, 2}, {50, 83, 65}, {2, 3, 70000}}) {
    list.Add("matmul", mnk, [&](const AddInput& input) {
      const auto [m, n, k] = std::tuple(mnk[0], mnk[1], mnk[2]);
      return Values{Max(Matmul(input(Normal({m, k})), input(Normal({n, k})), false, true) +
                            input(Normal({n})),
                        0),
                    Matmul(input(Normal({2, 1, k, m})), input(Normal({3, k, n})), true, false, 0.5),
                    Matmul(input(Normal({m, k}, kF64)), input(Normal({k, n}, kF64)))};
    });
  }
  for (const bool channels_last : {false, true}) {
    // Input channels, output channels, groups, the window's side and its stride.
    for (const Ints& conv :
         {Ints{3, 20, 1, 7, 2}, {18, 35, 1, 3, 1}, {20, 20, 20, 3, 2}, {12, 18, 3, 1, 1}}) {
      list.Add(channels_last ? "NHWC conv" : "NCHW conv", conv, [&](const AddInput& input) {
        const Value x =
            input(Normal(channels_last ? Shape{2, 11, 19, conv[0]} : Shape{2, conv[0], 11, 19}));
        const int64_t side = conv[3];
        const Window window{{side, side}, {conv[4], conv[4]}, {side / 2, side / 2}, {side / 2, 0},
                            {1, 2},       channels_last};
        return Values{
            Max(Conv2d(x, input(Normal({conv[1], conv[0] / conv[2], side, side})), window, conv[2]),
                0),
            Pool2d(ScalarOp::kMax, x, window), Pool2d(ScalarOp::kAdd, x, window)};
      });
    }
  }
}

}  // namespace

KernelCase MakeCase(std::string name, const std::function<Values(const AddInput&)>& body) {
  KernelCase made{std::move(name)};
  Module& module = made.program.module();
  const Values outputs = body([&](const Tensor& tensor) {
    made.inputs.push_back(tensor);
    return module.body().AddInput(tensor.type(), absl::StrCat("x", made.inputs.size()));
  });
  std::vector<OutputName> names;
  while (names.size() < outputs.size()) names.push_back({absl::StrCat("y", names.size())});
  module.SetOutputs(outputs, names);
  made.tolerance = ToleranceFor(module);
  return made;
}

std::vector<KernelCase> ElementwiseCases() {
  std::vector<KernelCase> cases;
  for (DType dtype : kAllDTypes) {
    cases.push_back(MakeCase(absl::StrCat("elementwise ", dtype), [&](const AddInput& input) {
      const Value x = input(SpecialValues(dtype));
      const Value y = Reshape(input(SpecialValues(dtype)), {x.size(0), 1});
      Values outputs = {Select(Less(x, y), x, y)};
      for (DType to : kAllDTypes) outputs.push_back(Cast(x, to));
      for (const OpDef* def : AllOps()) {
        if (!(def->traits & kElementwise) || def->is_composite()) continue;
        const bool is_unary = def->schema.parameters().size() == 1;
        // An op that is not defined on this dtype refuses it.
        const auto result = Guard([&] {
          return Call(x.module(), def->name(), is_unary ? Arguments{x} : Arguments{x, y});
        });
        if (result.ok()) outputs.push_back(*result);
      }
      return outputs;
    }));
    const double epsilon = dtype == kBF16  ? 0x1p-7
                           : dtype == kF16 ? 0x1p-10
                           : dtype == kF32 ? 0x1p-20
                                           : 0x1p-48;
    cases.back().tolerance = {.rtol = epsilon, .atol = 1e-44};
  }
  return cases;
}

std::vector<KernelCase> ShapeCases() {
  CaseList list;
  AddReductions(list);
  AddMovement(list);
  AddShortStrides(list);
  AddContractions(list);
  return std::move(list.cases);
}

std::string FindFault(const KernelCase& test, const Tensors& outputs) {
  const Module& module = test.program.module();
  const Tensors expected = Evaluate(module, test.inputs);
  std::string faults;
  for (size_t index = 0; index < expected.size(); ++index) {
    const Op* producer = module.body().results()[index].producer();
    if (const auto mismatch = FindMismatch(outputs[index], expected[index], test.tolerance)) {
      absl::StrAppend(&faults, test.name, ", output ", index, " (",
                      producer != nullptr ? producer->name() : "input", "): ", *mismatch, "\n");
    }
  }
  return faults;
}

}  // namespace frit::testing_support
