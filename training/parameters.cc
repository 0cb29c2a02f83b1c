#include "frit/training/parameters.h"

#include <fnmatch.h>

#include <algorithm>

#include "frit/ir/error.h"
#include "frit/ir/primitives/views.h"

namespace frit::training {
namespace {

const Strings& NamesOf(Value parameter) { return frit::NamesOf(*parameter.producer()); }

bool Matches(const std::string& pattern, Value parameter) {
  return std::ranges::any_of(NamesOf(parameter), [&](const std::string& name) {
    return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
  });
}

}  // namespace

std::vector<Trained> ChooseParameters(const Module& module, const TrainingOptions& options) {
  Values parameters;
  for (const Op* op : module.body().ops()) {
    if (!op->Is(kParameter)) continue;
    Require(!NamesOf(op->result())[0].starts_with(kStatePrefix),
            "the program is a training step already");
    if (IsTrainable(*op) && IsFloat(op->result().dtype())) parameters.push_back(op->result());
  }
  Strings patterns = options.no_decay;
  for (const ParameterGroup& group : options.groups)
    patterns.insert(patterns.end(), group.patterns.begin(), group.patterns.end());
  for (const std::string& pattern : patterns) {
    Require(std::ranges::any_of(parameters,
                                [&](Value parameter) { return Matches(pattern, parameter); }),
            "no trainable parameter matches '", pattern, "'");
  }
  std::vector<Trained> chosen;
  for (Value parameter : parameters) {
    const auto is_among = [&](const Strings& list) {
      return std::ranges::any_of(
          list, [&](const std::string& pattern) { return Matches(pattern, parameter); });
    };
    const auto group = std::ranges::find_if(options.groups, is_among, &ParameterGroup::patterns);
    if (group != options.groups.end() && group->is_frozen) continue;
    chosen.push_back({parameter, group == options.groups.end() ? options.hyperparameters
                                                               : group->hyperparameters});
    if (is_among(options.no_decay)) chosen.back().settings.weight_decay = 0;
  }
  return chosen;
}

}  // namespace frit::training
