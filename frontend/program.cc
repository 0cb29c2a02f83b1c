#include "frit/frontend/program.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"

namespace frit::frontend {

absl::Status Program::Fetch(const std::vector<std::string>& fetch_ids) {
  if (fetch_ids.empty()) return absl::OkStatus();
  return Guard([&] {
    // A null value marks a name that several values have. Outputs come last, and so win.
    absl::flat_hash_map<std::string_view, Value> by_name;
    const auto add = [&](Value value) {
      const auto [entry, is_new] = by_name.emplace(value.name(), value);
      if (!is_new) entry->second = Value();
    };
    const Block& body = module_->body();
    for (const Op* op : body.ops()) std::ranges::for_each(op->results(), add);
    for (Value input : body.inputs()) by_name[input.name()] = input;
    for (const auto field : {&OutputName::key, &OutputName::name}) {
      for (size_t index = 0; index < body.results().size(); ++index) {
        by_name[module_->output_names()[index].*field] = body.results()[index];
      }
    }
    by_name.erase("");

    Values values;
    std::vector<OutputName> names;
    absl::flat_hash_map<std::string_view, int> times_fetched;
    for (const std::string& id : fetch_ids) {
      const auto found = by_name.find(id);
      Require(found != by_name.end(), "cannot fetch '", id, "': no value has that name");
      Require(static_cast<bool>(found->second), "cannot fetch '", id,
              "': several values have that name");
      if (times_fetched[id]++ > 0) continue;
      values.push_back(found->second);
      names.push_back({id});
    }
    module_->SetOutputs(std::move(values), std::move(names));
  });
}

absl::Status Program::ReplaceWeights(const NamedTensors& weights) {
  return Guard([&] {
    absl::flat_hash_map<std::string_view, Op*> parameters;
    for (Op* op : module_->body().ops()) {
      if (!op->Is(kParameter)) continue;
      for (const std::string& name : (*op)["names"].strings()) parameters[name] = op;
    }
    absl::flat_hash_map<Op*, const NamedTensors::value_type*> replacements;
    for (const auto& weight : weights) {
      const auto& [name, tensor] = weight;
      const auto found = parameters.find(name);
      Require(found != parameters.end(), "the model has no weight named '", name, "'");
      const TensorType& type = found->second->result().type();
      Require(tensor.type() == type, "weight '", name, "' must be ", type, ", not ", tensor.type());
      const auto& [first_name, first] = *replacements.emplace(found->second, &weight).first->second;
      Require(first == tensor, "weights '", first_name, "' and '", name,
              "' are tied in the model, but their new values differ");
    }
    for (const auto& [op, weight] : replacements) op->SetArgument("value", weight->second);
  });
}

}  // namespace frit::frontend
