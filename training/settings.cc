#include "frit/training/settings.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "frit/ir/error.h"

namespace frit::training {

void AddSettings(const Settings& settings, NamedTensors& checkpoint) {
  for (const auto& [name, text] : settings) {
    Tensor tensor({DType::kU8, {std::ssize(text)}});
    std::ranges::copy(text, reinterpret_cast<char*>(tensor.data()));
    checkpoint[absl::StrCat(kSettingsPrefix, name)] = tensor;
  }
}

Settings SettingsOf(const NamedTensors& checkpoint) {
  Settings settings;
  for (const auto& [name, tensor] : checkpoint) {
    if (!name.starts_with(kSettingsPrefix)) continue;
    Require(tensor.dtype() == DType::kU8, "the checkpoint's '", name, "' is not text");
    settings[name.substr(kSettingsPrefix.size())].assign(
        reinterpret_cast<const char*>(tensor.data()), tensor.num_bytes());
  }
  return settings;
}

std::vector<ParameterGroup> ParseGroups(std::string_view text, const Hyperparameters& common) {
  const auto items = [](std::string_view list, char separator) {
    Strings found = absl::StrSplit(list, separator, absl::SkipWhitespace());
    for (std::string& item : found) absl::StripAsciiWhitespace(&item);
    return found;
  };
  std::vector<ParameterGroup> groups;
  for (const std::string& written : items(text, ';')) {
    // A parameter's name may hold a colon.
    const size_t colon = written.rfind(':');
    Require(colon != std::string::npos && colon > 0, "the group '", written,
            "' must be patterns, a colon and settings, as in 'head.*:lr_scale=10'");
    Hyperparameters own = common;
    for (const std::string& setting : items(written.substr(colon + 1), ',')) {
      const std::pair<std::string_view, std::string_view> parts =
          absl::StrSplit(setting, absl::MaxSplits('=', 1));
      const std::string_view name = absl::StripAsciiWhitespace(parts.first);
      double* const field = name == "lr_scale"       ? &own.learning_rate_scale
                            : name == "weight_decay" ? &own.weight_decay.emplace()
                            : name == "momentum"     ? &own.momentum
                            : name == "beta1"        ? &own.beta1
                            : name == "beta2"        ? &own.beta2
                            : name == "eps"          ? &own.eps
                                                     : nullptr;
      Require(field != nullptr && absl::SimpleAtod(parts.second, field), "the group '", written,
              "' cannot have '", setting,
              "'; it takes numbers for lr_scale, weight_decay, momentum, beta1, beta2 and eps");
    }
    groups.push_back({items(written.substr(0, colon), ','), own});
  }
  return groups;
}

Optimizer ParseOptimizer(std::string_view name) {
  Require(name == "sgd" || name == "adam" || name == "adamw" || name == "none",
          "the optimizer must be sgd, adam or adamw, not '", name, "'");
  return name == "sgd"     ? Optimizer::kSgd
         : name == "adam"  ? Optimizer::kAdam
         : name == "adamw" ? Optimizer::kAdamW
                           : Optimizer::kNone;
}

Loss ParseLoss(std::string_view name) {
  Require(name.empty() || name == "cross_entropy" || name == "mse",
          "the loss must be cross_entropy or mse, not '", name, "'");
  return name.empty()    ? Loss::kModelsOwn
         : name == "mse" ? Loss::kMeanSquaredError
                         : Loss::kCrossEntropy;
}

}  // namespace frit::training
