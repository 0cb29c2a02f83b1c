#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <bit>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <random>

#include "frit/backends/cpu/codegen/generate.h"
#include "frit/backends/testing/generic_cases.h"
#include "frit/backends/testing/kernel_cases.h"
#include "frit/compiler/compile.h"
#include "frit/hlir/backend.h"
#include "frit/hlir/kernel/generic_form.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"
#include "frit/ir/reference/evaluate.h"
#include "frit/ir/text/text.h"
#include "frit/passes/optimize.h"

namespace frit::cpu {
namespace {

using namespace testing_support;
using testing::HasSubstr;

// Runs AVX-512's schedules in AVX2 instructions, and streams every store, so that any machine
// tests both. It also checks that the real AVX-512 code needs no symbol.
class WideBackend : public hlir::Backend {
 public:
  bool Accepts(const hlir::Group& group, const Target& target) const override {
    return hlir::GetBackend("cpu").Accepts(group, target);
  }

  std::vector<hlir::BuiltKernel> Build(const std::vector<hlir::Group>& groups,
                                       const hlir::BuildOptions& options) const override {
    std::vector<hlir::BuiltKernel> built;
    for (const hlir::Group& group : groups) {
      const std::optional<hlir::GenericGroup> lowered = hlir::LowerGeneric(group);
      if (!lowered) {
        built.push_back(hlir::GetBackend("cpu").Build({group}, options)[0]);
        continue;
      }
      const std::vector<bool> streams(lowered->form.buffers.size(), true);
      KernelCode code = GenerateKernel(lowered->form, streams, kAvx512, *options.machine);
      if (IsaOf({}).name != kAvx512.name) {
        code = GenerateKernel(lowered->form, streams,
                              {"", kAvx2.llvm_cpu, kAvx512.vector_lanes, kAvx512.vector_registers},
                              *options.machine);
      }
      built.push_back(
          {LoadedCode(SerializeKernelCode(code), nullptr).Bind({}, options.pool->num_threads()),
           lowered->reads,
           {},
           lowered->writes,
           lowered->checks});
    }
    return built;
  }
};

const bool kRegistered = hlir::RegisterBackend("wide", std::make_unique<WideBackend>());

// Ends at a page that cannot be touched, so that an access past the end is a crash.
Tensor BeforeAGuardPage(const TensorType& type) {
  constexpr int64_t kPage = 4096;
  const int64_t bytes = RoundUp(type.num_bytes(), kPage);
  char* pages = static_cast<char*>(
      mmap(nullptr, bytes + kPage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(pages + bytes, kPage, PROT_NONE);
  std::memset(pages, 0x7b, bytes);
  return Tensor(
      type, pages + bytes - type.num_bytes(),
      std::shared_ptr<char>(pages, [bytes](char* start) { munmap(start, bytes + kPage); }));
}

struct Setting {
  Target target = {"cpu", "avx2"};
  bool fuses = true;
  int threads = 3;
};

Tensors RunCase(const KernelCase& test, const Setting& setting = {}) {
  Strings names = {"AutoBroadcast", "DeadCodeEliminate"};
  if (setting.fuses) names.insert(names.end(), {"ReduceSplit", "OpFusionPass", "FusionMergePass"});
  const hlir::Graph graph = OrThrow(passes::Optimize(test.program, {}, setting.target, names));
  CompileOptions options;
  options.target = setting.target;
  options.pool = runtime::SharedThreadPool(setting.threads);
  const auto context = OrThrow(runtime::Context::Create(OrThrow(Compile(graph, options))));
  Tensors inputs;
  for (const Tensor& input : test.inputs) {
    std::memcpy(inputs.emplace_back(BeforeAGuardPage(input.type())).data(), input.data(),
                input.num_bytes());
  }
  Tensors outputs;
  for (Value result : graph.module().body().results())
    outputs.push_back(BeforeAGuardPage(result.type()));
  OrThrow(context->Run(inputs, outputs));
  return outputs;
}

void ExpectRight(const KernelCase& test, const Setting& setting = {}) {
  const absl::StatusOr<std::string> fault =
      Guard([&] { return FindFault(test, RunCase(test, setting)); });
  EXPECT_EQ(fault.value_or(fault.status().ToString()), "")
      << test.name << " on " << setting.target.key << "\n"
      << PrintModule(test.program.module()).substr(0, 3000);
}

TEST(Kernels, ComputeEachElementwiseOpOnEachDType) {
  for (const KernelCase& test : ElementwiseCases()) ExpectRight(test);
}

TEST(Kernels, HandleEachKindOfShape) {
  for (const KernelCase& test : ShapeCases()) ExpectRight(test);
}

TEST(Kernels, HandleEachKindOfShapeWithWideVectors) {
  for (const KernelCase& test : ShapeCases()) ExpectRight(test, {.target = {"wide"}});
}

TEST(Kernels, TakeTheirSizesAtRunTime) {
  const std::vector<Ints> calls = {{1, 8, 8},   {1, 1, 1},   {2, 3, 5},   {3, 17, 16},
                                   {2, 64, 33}, {1, 7, 131}, {2, 2, 9001}};
  for (const std::string& arch : {std::string("avx2"), std::string(IsaOf({}).name)}) {
    const CompileOptions options{.target = {"cpu", arch}, .pool = runtime::SharedThreadPool(3)};
    EXPECT_EQ(FindGenericFaults(options, calls, BeforeAGuardPage), "") << arch;
  }
}

// Set FRIT_RANDOM_CASES for a longer search.
TEST(Kernels, ComputeRandomPrograms) {
  const char* count = std::getenv("FRIT_RANDOM_CASES");
  for (int seed = 0; seed < (count != nullptr ? std::atoi(count) : 200) && !HasFailure(); ++seed) {
    ExpectRight(RandomCase(seed),
                {.target = {seed % 7 == 0 ? "wide" : "cpu"}, .fuses = seed % 5 > 0});
  }
}

TEST(Kernels, GiveTheSameBitsOnAnyNumberOfThreads) {
  for (const KernelCase& test : ShapeCases()) {
    if (test.name.starts_with("long sums")) {
      EXPECT_EQ(RunCase(test, {.threads = 1}), RunCase(test, {.threads = 5})) << test.name;
    }
  }
}

TEST(Kernels, KeepALongUnsplitSumAccurate) {
  const KernelCase test = MakeCase("sum", [](const AddInput& input) {
    return Values{ReduceSum(input(Tensor::Full({DType::kF32, {1 << 20, 2}}, 0.1)), {0})};
  });
  EXPECT_NEAR(RunCase(test, {.fuses = false})[0].ToDoubles()[0] / (0.1 * (1 << 20)), 1, 5e-5);
}

TEST(Kernels, ReportABadIndexEvenIfNoAddressNeedsIt) {
  for (const int64_t size : {1, 5}) {
    for (const int64_t index : {int64_t{-1}, size, int64_t{1} << 40}) {
      const KernelCase test = MakeCase("gather", [&](const AddInput& input) {
        const Value indices = input(Tensor::FromInts({DType::kI64, {3}}, {0, 0, index}));
        return Values{-Gather(input(Tensor::Full({DType::kF32, {size}}, 1)), {indices}, {0})};
      });
      EXPECT_THAT(Guard([&] { RunCase(test); }).message(),
                  HasSubstr("gather: an index is out of range"));
    }
  }
}

TEST(Kernels, ReportAFailedAssertion) {
  const KernelCase test = MakeCase("assert", [](const AddInput& input) {
    const Value x = input(Tensor::FromInts({DType::kI32, {3}}, {1, 2, -3}));
    Assert(Greater(x, 0), "x must be positive");
    return Values{-x};
  });
  EXPECT_THAT(Guard([&] { RunCase(test); }).message(), HasSubstr("x must be positive"));
}

// Every binade, the range where most functions do their work, and each special value.
Tensor MathSamples(DType dtype, uint64_t seed) {
  constexpr double kSpecial[] = {0, INFINITY, NAN, 0.5, 1, 2, 3, 10, 1e-45, 5e-324, 3e38, 1e308};
  constexpr size_t kSigned = 2 * std::size(kSpecial);
  std::mt19937_64 random(seed);
  Floats values(1 << 18);
  for (size_t i = 0; i < values.size(); ++i) {
    const uint64_t bits = random();
    const double unit = static_cast<double>(bits >> 11) * 0x1p-52 - 1;
    const double any = dtype == DType::kF64 ? std::bit_cast<double>(bits)
                                            : std::bit_cast<float>(static_cast<uint32_t>(bits));
    const double choices[] = {any,        unit,       4 * unit,     30 * unit,
                              750 * unit, 1e9 * unit, 1 + unit / 64};
    // Two seeds meet in every pair of kinds.
    const size_t kind = seed == 0 ? i : i / kSigned;
    values[i] = i >= kSigned * kSigned ? choices[kind % std::size(choices)]
                                       : kSpecial[kind % kSigned / 2] * (kind % 2 == 0 ? 1 : -1);
  }
  return Tensor::FromDoubles({dtype, {std::ssize(values)}}, values);
}

// Infinite unless zeros, infinities and NaN are exact.
double UlpsOff(double actual, long double exact, DType dtype) {
  const bool is_wide = dtype == DType::kF64;
  const double rounded = is_wide ? static_cast<double>(exact) : static_cast<float>(exact);
  if (std::isnan(rounded) || std::isnan(actual))
    return std::isnan(rounded) == std::isnan(actual) ? 0 : INFINITY;
  if (std::isinf(rounded) || exact == 0) return Scalar(rounded) == Scalar(actual) ? 0 : INFINITY;
  const int exponent = std::max(std::ilogb(exact), is_wide ? -1022 : -126) - (is_wide ? 52 : 23);
  return static_cast<double>(std::ldexp(std::abs(actual - exact), -exponent));
}

// These are the bounds that docs/cpu.md states.
TEST(VectorMath, StaysWithinItsBounds) {
  struct Function {
    ScalarOp op;
    long double (*exact)(long double, long double);
    double in_f32;
    double in_f64;
  };
#define FRIT_OF_ONE(op, name) ScalarOp::op, [](long double x, long double) { return name(x); }
  const Function functions[] = {
      {FRIT_OF_ONE(kExp, expl), 1.5, 1},   {FRIT_OF_ONE(kExpm1, expm1l), 2, 2},
      {FRIT_OF_ONE(kLog, logl), 1, 1},     {FRIT_OF_ONE(kLog1p, log1pl), 3, 3},
      {FRIT_OF_ONE(kSin, sinl), 2, 2},     {FRIT_OF_ONE(kCos, cosl), 2, 2},
      {FRIT_OF_ONE(kTan, tanl), 4, 4},     {FRIT_OF_ONE(kAsin, asinl), 3, 3},
      {FRIT_OF_ONE(kAcos, acosl), 2, 2},   {FRIT_OF_ONE(kAtan, atanl), 2, 2},
      {FRIT_OF_ONE(kSinh, sinhl), 4, 4},   {FRIT_OF_ONE(kCosh, coshl), 4, 4},
      {FRIT_OF_ONE(kTanh, tanhl), 6, 3},   {FRIT_OF_ONE(kAsinh, asinhl), 4, 4},
      {FRIT_OF_ONE(kAcosh, acoshl), 4, 4}, {FRIT_OF_ONE(kAtanh, atanhl), 4, 4},
      {FRIT_OF_ONE(kNone, exp2l), 1, 1},   {FRIT_OF_ONE(kErf, erfl), 6, 2},
      {FRIT_OF_ONE(kErfc, erfcl), 6, 5},   {FRIT_OF_ONE(kLgamma, lgammal), 1, 8},
      {ScalarOp::kPow, powl, 0.51, 1},     {ScalarOp::kAtan2, atan2l, 2, 2},
      {ScalarOp::kMod, fmodl, 0, 0}};
#undef FRIT_OF_ONE
  for (const DType dtype : {DType::kF32, DType::kF64}) {
    const Tensors samples = {MathSamples(dtype, 0), MathSamples(dtype, 1)};
    const Floats x = samples[0].ToDoubles();
    const Floats y = samples[1].ToDoubles();
    for (const auto& [op, exact, in_f32, in_f64] : functions) {
      const KernelCase test = MakeCase("", [&, op = op](const AddInput& input) {
        const Value first = input(samples[0]);
        if (op == ScalarOp::kNone) return Values{Pow(2, first)};
        return Values{op < ScalarOp::kAdd ? Unary(op, first)
                                          : Binary(op, first, input(samples[1]))};
      });
      const Floats actual = RunCase(test)[0].ToDoubles();
      std::pair<double, size_t> worst;
      for (size_t i = 0; i < x.size(); ++i)
        worst = std::max(worst, {UlpsOff(actual[i], exact(x[i], y[i]), dtype), i});
      EXPECT_LE(worst.first, dtype == DType::kF32 ? in_f32 : in_f64)
          << PrintModule(test.program.module()) << "at " << x[worst.second] << ", "
          << y[worst.second];
    }
  }
}

TEST(VectorMath, GivesWholePowersExactly) {
  for (const DType dtype : {DType::kF32, DType::kF64}) {
    const KernelCase test = MakeCase("", [&](const AddInput& input) {
      const Value bases = input(Tensor::FromDoubles({dtype, {7, 1}}, {-10, -3, 0.5, 1.5, 2, 5, 7}));
      return Values{Pow(bases, input(Tensor::FromDoubles({dtype, {6}}, {1, 2, 3, 4, 7, 8}))),
                    Pow(2, Cast(Arange(bases.module(), 400) - 200, dtype))};
    });
    EXPECT_EQ(RunCase(test), Evaluate(test.program.module(), test.inputs));
  }
}

TEST(VectorMath, SaturatesExactly) {
  const KernelCase test = MakeCase("", [](const AddInput& input) {
    const Value x = input(Tensor::FromDoubles({DType::kF32, {2}}, {-INFINITY, 200}));
    return Values{Erf(x), Tanh(x), Exp(x)};
  });
  EXPECT_EQ(RunCase(test), Evaluate(test.program.module(), test.inputs));
}

}  // namespace
}  // namespace frit::cpu
