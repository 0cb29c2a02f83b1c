#include "frit/training/settings.h"

#include <algorithm>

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

}  // namespace frit::training
