#include "frit/tools/report/groups.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "frit/compiler/check/rounding.h"
#include "frit/compiler/plan/kernels.h"
#include "frit/hlir/builtin_apis.h"
#include "frit/hlir/kernel/generic_form.h"
#include "frit/hlir/kernel/lower.h"
#include "frit/ir/primitives/views.h"
#include "frit/passes/graph/fusion.h"
#include "frit/tools/model.h"
#include "frit/tools/report/passes.h"

namespace frit::tools {
namespace {

using hlir::Group;
using Json = nlohmann::json;

double FlopsOf(const std::vector<Op*>& ops) {
  double flops = 0;
  for (const Op* op : ops) {
    const std::string& name = op->def().name();
    if (op->def().is_composite()) flops += FlopsOf(Expand(*op)->body().ops());
    if ((name != kMatmul && name != kConv2d) || op->result().num_elements() == 0) continue;
    flops += 2.0 * ReductionLength(*op) * op->result().num_elements();
  }
  return flops;
}

// A slice or a gather reads only as much as it makes.
int64_t BytesOf(const Group& group) {
  int64_t bytes = 0;
  for (Value input : group.inputs) {
    int64_t read = 0;
    for (const Op* op : group.ops) {
      if (std::ranges::count(op->operands(), input) == 0) continue;
      const bool picks = (op->Is(kSlice) || op->Is(kGather)) && op->operand(0) == input;
      read += (picks ? op->result() : input).type().num_bytes();
    }
    bytes += std::min(read, input.type().num_bytes());
  }
  for (Value output : group.outputs) bytes += output.type().num_bytes();
  return bytes;
}

// Those of the ops that compute, unless the group only moves elements.
Strings LayersOf(const Group& group) {
  const auto only_moves = [](const Op* op) {
    return op->Has(kMovesElements) || op->num_operands() == 0;
  };
  const bool computes = !std::ranges::all_of(group.ops, only_moves);
  Strings layers;
  for (const Op* op : group.ops) {
    const std::string layer(op->location().layer());
    if (layer.empty() || (computes && only_moves(op)) || std::ranges::count(layers, layer) > 0)
      continue;
    layers.push_back(layer);
  }
  return layers;
}

Strings TextOf(const Group& group) {
  Module module;
  absl::flat_hash_map<Value, Value> copies;
  const auto copied = [&](Values values) {
    for (Value& value : values) value = copies.at(value);
    return values;
  };
  for (Value input : group.inputs)
    copies[input] = module.body().AddInput(input.symbolic_type(), input.name());
  for (const Op* op : group.ops) {
    Op& copy = module.CreateCopy(*op, copied(op->operands()));
    copy.set_group(kNoGroup);
    for (Value result : op->results()) copies[result] = copy.result(result.index());
  }
  std::vector<OutputName> names;
  for (Value output : group.outputs) names.push_back({output.name()});
  module.SetOutputs(copied(group.outputs), names);
  Strings lines = LinesOf(module);
  // The symbols and the guards are the whole graph's.
  lines.erase(lines.begin(), std::ranges::find_if(lines, [](const std::string& line) {
                return line.starts_with("graph");
              }));
  return lines;
}

class GroupList {
 public:
  explicit GroupList(const Block& body) { Add(body, 0); }

  const std::vector<Group>& groups() const { return groups_; }
  int depth(size_t group) const { return depths_[group]; }
  const std::set<size_t>& sources(size_t group) const { return sources_[group]; }

  std::string WhyApart(size_t from, size_t to, const Target& target) const {
    const Group& producer = groups_[from];
    const Group& consumer = groups_[to];
    for (const Op* op : {producer.ops[0], consumer.ops[0]}) {
      if (op->is_custom_call())
        return absl::StrCat(op->api(), " is a library call, which fuses only its own epilogue");
      if (!passes::fusion::IsFusible(*op))
        return absl::StrCat(op->name(), " has a kernel of its own");
    }
    if (ReachesIndirectly(from, to)) return "another kernel has to run between them";
    std::vector<Op*> ops = producer.ops;
    std::ranges::copy(consumer.ops, std::back_inserter(ops));
    if (std::ranges::none_of(consumer.inputs, [&](Value input) {
          return std::ranges::count(producer.outputs, input) > 0;
        })) {
      return "a view that costs nothing stands between them";
    }
    if (std::ranges::count_if(ops, std::not_fn([](const Op* op) {
                                return passes::fusion::IsFreeToRepeat(*op);
                              })) > passes::fusion::kMaxComputingOps) {
      return "together they have too many ops for one kernel";
    }
    const Group joined = hlir::MakeGroup(std::move(ops));
    if (!hlir::LowerGeneric(joined, /*may_pin=*/false))
      return "they have no iteration space in common, as when they reduce different axes";
    if (!hlir::LowersWithoutWaste(joined))
      return "one kernel would repeat the first one's work for each use";
    if (!hlir::GetBackend(target.key).Accepts(joined, target))
      return "the target cannot make one good kernel of them";
    return "they could be one kernel, but the fusion passes were off or found too little to gain";
  }

 private:
  void Add(const Block& block, int depth) {
    for (Group& group : hlir::GroupsOf(block)) {
      const Op& first = *group.ops[0];
      if (hlir::IsData(first)) continue;
      std::set<size_t> sources;
      for (Value input : group.inputs) {
        if (const auto maker = makers_.find(input); maker != makers_.end())
          sources.insert(maker->second);
      }
      if (first.api() == hlir::kViewApi) {
        if (!sources.empty()) makers_[first.result()] = *sources.begin();
        continue;
      }
      for (Value output : group.outputs) makers_[output] = groups_.size();
      groups_.push_back(std::move(group));
      sources_.push_back(std::move(sources));
      depths_.push_back(depth);
      for (const Block* nested : first.blocks()) Add(*nested, depth + 1);
    }
  }

  bool ReachesIndirectly(size_t from, size_t to) const {
    std::set<size_t> pending = sources_[to];
    pending.erase(from);
    while (!pending.empty() && *pending.rbegin() > from) {
      const size_t last = pending.extract(std::prev(pending.end())).value();
      if (sources_[last].contains(from)) return true;
      pending.insert(sources_[last].begin(), sources_[last].end());
    }
    return false;
  }

  std::vector<Group> groups_;
  std::vector<std::set<size_t>> sources_;
  std::vector<int> depths_;
  absl::flat_hash_map<Value, size_t> makers_;
};

}  // namespace

Json DescribeGroups(const hlir::Graph& graph, const Target& target,
                    const std::vector<runtime::KernelTime>& times) {
  // Kernels of one name run in the order of their groups.
  std::multimap<std::string, double> unclaimed;
  for (const auto& [name, median_ms] : times) unclaimed.emplace(name, median_ms);
  // Work is counted on a copy with plain sizes, since reading a symbolic one would pin it.
  const std::unique_ptr<Module> exact = compiler::AtHints(graph.module());
  const GroupList exact_list(exact->body());
  const GroupList list(graph.module().body());
  Json records = Json::array();
  for (size_t index = 0; index < list.groups().size(); ++index) {
    const Group& group = exact_list.groups()[index];
    const std::string name = compiler::KernelName(list.groups()[index]);
    Json& record = records.emplace_back(Json{{"name", name},
                                             {"layers", LayersOf(list.groups()[index])},
                                             {"depth", list.depth(index)},
                                             {"location", group.ops.back()->location().text()},
                                             {"lines", TextOf(list.groups()[index])},
                                             {"flops", FlopsOf(group.ops)},
                                             {"bytes", BytesOf(group)},
                                             {"sources", Json::array()}});
    if (const auto time = unclaimed.lower_bound(name);
        time != unclaimed.end() && time->first == name) {
      record["ms"] = unclaimed.extract(time).mapped();
    }
  }
  // On a copy, because trying to fuse may add guards.
  const std::unique_ptr<Module> trial = graph.module().Clone();
  const GroupList trial_list(trial->body());
  for (size_t index = 0; index < records.size(); ++index) {
    for (size_t source : trial_list.sources(index)) {
      records[index]["sources"].push_back({source, trial_list.WhyApart(source, index, target)});
    }
  }
  return records;
}

Json DescribeMemory(const runtime::Executable& executable) {
  const std::vector<runtime::Buffer>& buffers = executable.plan().buffers;
  std::map<int64_t, std::pair<int64_t, int64_t>> lives;
  for (const runtime::Step* step : executable.steps()) {
    for (const auto& ranges : {step->reads, step->writes, {step->scratch}}) {
      for (const runtime::Range& range : ranges) {
        if (range.bytes == 0 || buffers[range.buffer].kind != runtime::Buffer::kTemporary) continue;
        lives.try_emplace(range.buffer, step->index, 0).first->second.second = step->index;
      }
    }
  }
  Ints changes(executable.steps().size() + 1);
  for (const auto& [buffer, life] : lives) {
    changes[life.first] += buffers[buffer].bytes;
    changes[life.second + 1] -= buffers[buffer].bytes;
  }
  Json records = Json::array();
  int64_t bytes = 0;
  for (const runtime::Step* step : executable.steps())
    records.push_back({step->name, bytes += changes[step->index]});
  return records;
}

}  // namespace frit::tools
