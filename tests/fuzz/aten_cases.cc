// Usage: aten_cases FOLDER FIRST_SEED PROGRAMS
// Writes each ATen op of some random programs, with its arguments and the interpreter's results,
// for aten_test.py to repeat in PyTorch.

#include <algorithm>
#include <cmath>
#include <iostream>

#include "absl/container/flat_hash_map.h"
#include "frit/ir/error.h"
#include "frit/ir/io/files.h"
#include "frit/ir/io/json.h"
#include "frit/ir/io/safetensors.h"
#include "frit/ir/reference/evaluate.h"
#include "frit/tests/fuzz/generator.h"

namespace frit::fuzz {
namespace {

constexpr int64_t kMaxCaseElements = 3000;

class CaseWriter {
 public:
  void Add(const Sample& sample, uint64_t seed) {
    for (Value input : sample.program.module().body().inputs())
      tensors_[input] = sample.inputs[input.index()];
    EvaluationState state{.observer = [&](const Op& op, const Tensors& results) {
      for (Value result : op.results()) tensors_[result] = results[result.index()];
      const auto is_small = [&](Value value) {
        return tensors_.contains(value) && value.num_elements() <= kMaxCaseElements;
      };
      if (!op.name().starts_with("aten.") || op.Has(kRandom) ||
          !std::ranges::all_of(op.operands(), is_small) ||
          !std::ranges::all_of(op.results(), is_small)) {
        return;
      }
      Json arguments = Json::object();
      for (const Schema::Parameter& parameter : op.def().schema.parameters()) {
        arguments[parameter.name] = std::visit([&](const auto& held) { return ToJson(held); },
                                               op[parameter.name].variant());
      }
      cases_.push_back({{"op", op.def().name()},
                        {"seed", seed},
                        {"arguments", arguments},
                        {"results", ToJson(op.results())}});
    }};
    Guard([&] { return Evaluate(sample.program.module(), sample.inputs, state); }).IgnoreError();
    tensors_.clear();
  }

  void Write(const std::string& folder) const {
    OrThrow(WriteFileAtomically(folder + "/cases.json", cases_.dump()));
    OrThrow(WriteSafetensors(folder + "/tensors.safetensors", written_));
  }

 private:
  static Json ToJson(std::monostate) { return nullptr; }
  static Json ToJson(const std::string& text) { return text; }
  static Json ToJson(DType dtype) { return {{"dtype", DTypeName(dtype)}}; }
  static Json ToJson(Scalar number) {
    if (number.dtype() == DType::kBool) return number.AsInt() != 0;
    if (!number.is_float()) return number.AsInt();
    return std::isfinite(number.AsDouble()) ? Json(number.AsDouble())
                                            : Json{{"float", absl::StrCat(number.AsDouble())}};
  }
  Json ToJson(const Tensor& tensor) {
    const std::string name = absl::StrCat(written_.size());
    written_[name] = tensor;
    return {{"tensor", name}};
  }
  Json ToJson(Value value) { return value ? ToJson(tensors_.at(value)) : Json(); }
  template <typename T>
  Json ToJson(const std::vector<T>& items) {
    Json list = Json::array();
    for (const T& item : items) list.push_back(ToJson(item));
    return list;
  }

  absl::flat_hash_map<Value, Tensor> tensors_;
  NamedTensors written_;
  Json cases_ = Json::array();
};

}  // namespace
}  // namespace frit::fuzz

int main(int argc, char** argv) {
  const absl::Status status = frit::Guard([&] {
    frit::Require(argc == 4, "usage: aten_cases FOLDER FIRST_SEED PROGRAMS");
    frit::fuzz::CaseWriter writer;
    for (uint64_t seed = std::stoull(argv[2]), end = seed + std::stoull(argv[3]); seed < end;
         ++seed) {
      writer.Add(frit::fuzz::Generate(seed), seed);
    }
    writer.Write(argv[1]);
  });
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
