#include "frit/tools/report/passes.h"

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "frit/ir/text/text.h"

namespace frit::tools {
namespace {

struct History {
  Strings lines;
  size_t num_ops = 0;
  int64_t next_name = 0;

  void Update(const Module& module) {
    absl::flat_hash_set<std::string> taken;
    const std::vector<Op*> ops = module.body().AllOps();
    for (const Op* op : ops) {
      for (Value result : op->results()) {
        while (result.name().empty() || !taken.insert(result.name()).second) {
          result.set_name(absl::StrCat("t", next_name++));
        }
      }
    }
    num_ops = ops.size();
    lines = LinesOf(module);
  }
};

// A diff. Each line starts with '-' or '+', and "" stands for a run of unchanged lines. Every line
// of SSA text is unique, so a line that is in both texts has at most moved.
Strings Difference(const Strings& before, const Strings& after) {
  absl::flat_hash_map<std::string_view, size_t> places;
  for (size_t index = 0; index < before.size(); ++index) places.emplace(before[index], index);
  Strings difference;
  size_t next = 0;
  const absl::flat_hash_set<std::string_view> kept(after.begin(), after.end());
  const auto remove_until = [&](size_t end) {
    for (; next < end; ++next) {
      if (!kept.contains(before[next])) difference.push_back("-" + before[next]);
    }
  };
  for (const std::string& line : after) {
    while (next < before.size() && !kept.contains(before[next])) remove_until(next + 1);
    const auto place = places.find(line);
    if (place == places.end()) {
      difference.push_back("+" + line);
      continue;
    }
    remove_until(place->second + 1);
    if (!difference.empty() && !difference.back().empty()) difference.emplace_back();
  }
  remove_until(before.size());
  return difference;
}

}  // namespace

Strings LinesOf(const Module& module) {
  constexpr int64_t kMostElements = 8;
  return absl::StrSplit(
      PrintModule(module, {.header = false, .elide_constants_above = kMostElements}), '\n',
      absl::SkipEmpty());
}

passes::PassHook RecordPasses(nlohmann::json& records) {
  const auto history = std::make_shared<History>();
  return {.before =
              [=](const passes::Pass&, const Module& module) {
                if (history->lines.empty()) history->Update(module);
              },
          .after =
              [=, &records](const passes::Pass& pass, const Module& module,
                            const passes::PassOutcome& outcome) {
                const Strings lines = outcome.changed ? std::move(history->lines) : history->lines;
                const size_t num_ops = history->num_ops;
                if (outcome.changed) history->Update(module);
                records.push_back({{"name", pass.name},
                                   {"description", pass.description},
                                   {"note", outcome.note},
                                   {"ms", 1e3 * outcome.seconds},
                                   {"changed", outcome.changed},
                                   {"ops", {num_ops, history->num_ops}},
                                   {"lines", Difference(lines, history->lines)}});
              }};
}

}  // namespace frit::tools
