#include "frit/backends/testing/generic_cases.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "frit/backends/testing/kernel_cases.h"
#include "frit/compiler/create_model.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"

namespace frit::testing_support {
namespace {

using enum DType;

struct Scene {
  Value Input(const Sizes& shape, DType dtype = kF32) const {
    const std::string name = absl::StrCat("x", module.body().inputs().size());
    return module.body().AddInput({dtype, shape}, name);
  }
  Value Indices(const Sizes& shape, const Size& limit) const {
    return Abs(Input(shape, kI64)) * 7 % limit;
  }

  Module& module;
  Size a;
  Size b;
  Size c;
};

Value Softmax(Value x, int64_t axis) {
  const Value e = Exp(x - ReduceMax(x, {axis}, kKeepDims));
  return e * (1 / ReduceSum(e, {axis}, kKeepDims));
}

Values Pointwise(const Scene& s) {
  const auto& [module, a, b, c] = s;
  Values outputs = {s.Input({a, b, c}) * s.Input({b, 1}) + s.Input({c}),
                    s.Input({a, b, 24}) * c + Cast(Reshape(Arange(module, b), {b, 1}), kF32),
                    Less(Reshape(Arange(module, b), {b, 1}), Arange(module, c) + (c - b)),
                    Select(Less(UniformRandom(module, {b, c}), 0.5), s.Input({b, c}), 0)};
  for (DType dtype : {kBool, kU8, kF16, kF64}) {
    outputs.push_back(Max(s.Input({a, c}, dtype), s.Input({c}, dtype)));
  }
  return outputs;
}

Values Reductions(const Scene& s) {
  const auto& [module, a, b, c] = s;
  const auto x = [&] { return s.Input({a, b, c}); };
  const Value rows = x();
  return {Softmax(x(), 2),
          Softmax(x(), 1),
          Softmax(s.Input({a, b, 40}), 2),
          ReduceSum(x(), {0, 2}),
          ReduceSum(x(), {0, 1, 2}),
          ReduceMin(x() + 9, {2}),
          ReduceSum(s.Input({a, b, 20}), {0, 1}),
          ReduceMax(s.Input({b, c}, kI8) - 9, {1}),
          rows - ReduceSum(rows * rows, {1, 2}, kKeepDims) / (b * c)};
}

Values Movement(const Scene& s) {
  const auto& [module, a, b, c] = s;
  const auto x = [&] { return s.Input({a, b, c}); };
  const Value heads = Transpose(Reshape(s.Input({a, b, 32}) + 1, {a, b, 4, 8}), {0, 2, 1, 3});
  const Value piece = x();
  return {Transpose(x(), {0, 2, 1}),
          Transpose(x(), {2, 1, 0}) + 1,
          heads,
          SliceAxis(x(), 2, c - 1, c, -1),
          -SliceAxis(x(), 2, 0, CeilDiv(c, 2), 2),
          -SliceAxis(x(), 1, b - 1, 1),
          Pad(x(), {0, a, 2}, {1, 0, b}, 1),
          Concat({-x(), s.Input({a, b, b})}, 2) * 2,
          Concat(Values(9, piece), 1),
          Reshape(Transpose(x(), {1, 0, 2}), {a * b, c}) + s.Input({c})};
}

Values Indexing(const Scene& s) {
  const auto& [module, a, b, c] = s;
  const Value x = s.Input({a, b, c});
  const Value rows = s.Indices({c}, b);
  const Value columns = s.Indices({c}, c);
  const Value picked = Gather(x, {rows, columns}, {1, 2});
  // It would fail in a lane past the end.
  Assert(Less(Arange(module, c), c), "a check looks past an axis");
  return {Gather(s.Input({11, 24}), {s.Indices({a, b}, 11)}, {0}) + 1,
          Gather(s.Input({b}), {s.Indices({a, c}, b)}, {0}),
          picked,
          Scatter(x, {rows, columns}, {1, 2}, picked, "add"),
          Cumsum(x, 1),
          Cumsum(x, 2),
          Argsort(x, 2, true)};
}

Values Contractions(const Scene& s) {
  const auto& [module, a, b, c] = s;
  Values outputs = {Matmul(s.Input({a, b, c}), s.Input({a, c, b})),
                    Max(Matmul(s.Input({b, 20}), s.Input({c, 20}), false, true), 0),
                    Matmul(s.Input({c, 18}), s.Input({c, 40}), true, false)};
  for (const bool channels_last : {false, true}) {
    const Value x = s.Input(channels_last ? Sizes{a, b, c, 6} : Sizes{a, 6, b, c});
    const Window window{{3, 3}, {2, 1}, {1, 1}, {1, 1}, {1, 1}, channels_last};
    outputs.push_back(Conv2d(x, s.Input({18, 3, 3, 3}), window, 2));
    outputs.push_back(Pool2d(ScalarOp::kMax, x, window));
  }
  return outputs;
}

frontend::Program ProgramOf(Values (*body)(const Scene&), const Ints& hints) {
  frontend::Program program;
  Module& module = program.module();
  Symbols& symbols = module.symbols();
  const Values outputs = body({module, symbols.Add({"a", hints[0], 1}),
                               symbols.Add({"b", hints[1], 1}), symbols.Add({"c", hints[2], 1})});
  std::vector<OutputName> names;
  while (names.size() < outputs.size()) names.push_back({absl::StrCat("y", names.size())});
  module.SetOutputs(outputs, names);
  return program;
}

std::string FaultOfCall(const frontend::Program& program, const Ints& values, Session& session,
                        const std::function<Tensor(const TensorType&)>& allocate) {
  const Block& body = program.module().body();
  const SizeValues value_of(values);
  KernelCase test{absl::StrCat("at ", ToString(values)), program, {}, {.rtol = 1e-5, .atol = 1e-6}};
  for (Value input : body.inputs()) {
    Tensor& tensor = test.inputs.emplace_back(allocate(value_of(input.symbolic_type())));
    for (int64_t i = 0; i < tensor.num_elements(); ++i)
      tensor.Set(i, (i * i / 3 + input.index()) % 9 - 4);
  }
  Tensors outputs;
  for (Value result : body.results()) outputs.push_back(allocate(value_of(result.symbolic_type())));
  session.set_random_counter(0);
  const absl::Status status = session.Run(test.inputs, outputs);
  return status.ok() ? FindFault(test, outputs)
                     : absl::StrCat(test.name, ": ", status.message(), "\n");
}

}  // namespace

std::string FindGenericFaults(const CompileOptions& options, const std::vector<Ints>& calls,
                              const std::function<Tensor(const TensorType&)>& allocate) {
  ModelOptions model_options{options};
  model_options.compile.optimize = passes::NamedPassesOptimizeOptions(
      {"AutoBroadcast", "DeadCodeEliminate", "ReduceSplit", "OpFusionPass", "FusionMergePass"},
      options.target);
  std::string faults;
  for (const auto& [name, body] : {std::pair{"pointwise", &Pointwise},
                                   {"reductions", &Reductions},
                                   {"movement", &Movement},
                                   {"indexing", &Indexing},
                                   {"contractions", &Contractions}}) {
    const frontend::Program program = ProgramOf(body, calls[0]);
    Session session(OrThrow(CreateModel(program, model_options)));
    for (const Ints& values : calls) {
      const std::string fault = FaultOfCall(program, values, session, allocate);
      if (!fault.empty()) absl::StrAppend(&faults, name, " ", fault);
    }
    if (session.model().compilations() == 1) continue;
    absl::StrAppend(&faults, name, " was compiled again, and had these guards:\n");
    for (const SizeGuard& guard : OrThrow(session.model().Variants())[0].symbols->guards()) {
      absl::StrAppend(&faults, "  ", guard.ToString(), " from ", guard.cause, "\n");
    }
  }
  return faults;
}

}  // namespace frit::testing_support
