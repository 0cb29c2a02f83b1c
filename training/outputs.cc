#include "frit/training/outputs.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "frit/frontend/ops/support.h"
#include "frit/ir/error.h"

namespace frit::training {

void AddLoss(Module& module, Loss loss) {
  Require(!module.output_names().empty(), "the model must return its loss");
  if (loss == Loss::kModelsOwn) return;
  Block& body = module.body();
  Values outputs = body.results();
  std::vector<OutputName> names = module.output_names();
  const Value predicted = outputs[0];
  Require(IsFloat(predicted.dtype()) && predicted.rank() > 0, "the model's first output, '",
          names[0].name, "', must be floats to compare with labels, not ", predicted);
  Require(std::ranges::count(body.inputs(), kLabelsInput, &Value::name) == 0,
          "the model has an input named '", kLabelsInput, "' already, so it needs no added loss");
  const InsertionScope scope(body, Location("the added loss"));
  SymbolicType type = predicted.symbolic_type();
  if (loss == Loss::kCrossEntropy) {
    type.dtype = DType::kI64;
    type.shape.pop_back();
  }
  const Value labels = body.AddInput(type, std::string(kLabelsInput));
  if (loss == Loss::kMeanSquaredError) {
    outputs.insert(outputs.begin(), aten::Aten("mse_loss.default", {predicted, labels}));
  } else {
    constexpr int64_t kIgnored = -100;
    const Value classes = aten::Flatten(labels);
    const Value scores = Reshape(predicted, {classes.dim(0), predicted.dim(-1)});
    outputs.insert(outputs.begin(), aten::Aten("cross_entropy_loss.default", {scores, classes}));
    const auto count = [](Value holds) { return ReduceSum(Cast(holds, DType::kF32), {0}); };
    outputs.push_back(count(Equal(aten::Aten("argmax.default", {scores, 1}), classes)) /
                      count(NotEqual(classes, kIgnored)));
    names.push_back({"accuracy"});
  }
  names.insert(names.begin(), {"loss"});
  for (size_t index = 1; index < names.size(); ++index) {
    const bool is_added = loss == Loss::kCrossEntropy && index + 1 == names.size();
    Require(is_added || (names[index].name != "loss" && names[index].name != "accuracy"),
            "the model has an output named '", names[index].name, "', so it needs no added loss");
  }
  module.SetOutputs(std::move(outputs), std::move(names));
}

void KeepOutputs(Module& module, const Strings& names) {
  const std::vector<OutputName>& all = module.output_names();
  Ints kept = {0};
  for (const std::string& name : names) {
    const auto found = std::ranges::find_if(
        all, [&](const OutputName& each) { return each.key == name || each.name == name; });
    Require(found != all.end(), "the model has no output named '", name, "'; its outputs are ",
            absl::StrJoin(all, ", ", [](std::string* text, const OutputName& each) {
              *text += KeyOrName(each.key, each.name);
            }));
    if (std::ranges::count(kept, found - all.begin()) == 0) kept.push_back(found - all.begin());
  }
  Values values;
  std::vector<OutputName> kept_names;
  for (const int64_t index : kept) {
    values.push_back(module.body().results()[index]);
    kept_names.push_back(all[index]);
  }
  module.SetOutputs(std::move(values), std::move(kept_names));
}

std::string KeyOrName(const std::string& key, const std::string& name) {
  return key.empty() ? name : key;
}

}  // namespace frit::training
