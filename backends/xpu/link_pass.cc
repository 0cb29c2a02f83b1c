#include "absl/container/flat_hash_map.h"
#include "frit/backends/xpu/ops.h"
#include "frit/backends/xpu/products.h"
#include "frit/backends/xpu/weights.h"
#include "frit/passes/support.h"

namespace frit::xpu {
namespace {

// An operand of a fused op that the device would scan.
struct Scan {
  Op* op;
  std::string max_parameter;
  // The first value that has the same max.
  Value source;
};

struct Links {
  int made = 0;
  int shared_scans = 0;
};

void LinkBlock(const Block& block, Links& links) {
  absl::flat_hash_map<Value, Value> sources;
  const auto source_of = [&](Value value) {
    const auto found = sources.find(value);
    return found == sources.end() ? value : found->second;
  };
  std::vector<Scan> scans;
  absl::flat_hash_map<Value, int> num_scans;
  for (Op* op : block.ops()) {
    if (OnlyRearranges(*op)) {
      const Value source = source_of(op->operand(0));
      sources[op->result()] = source;
    }
    if (!IsFused(*op)) continue;
    for (const std::string name : {"x", "branch"}) {
      if (op->def().schema.Find(name) < 0 || (*op)[name].is_none()) continue;
      const Value source = source_of((*op)[name].value());
      const bool is_persistable = source.ProducerIf(kParameter) != nullptr || IsConstant(source);
      if (!(*op)[name + "_max"].is_none() || is_persistable) continue;
      scans.push_back({op, name + "_max", source});
      ++num_scans[source];
    }
  }

  absl::flat_hash_map<Value, Value> maxes;
  for (const auto& [op, max_parameter, source] : scans) {
    Value& max = maxes[source];
    if (source.producer() != nullptr && IsFused(*source.producer()) && source.index() == 0) {
      max = source.producer()->result(1);
    } else if (!max && num_scans[source] > 1) {
      const InsertionScope scope(*op);
      max = Call(op->module(), kFindMax, {source});
      ++links.shared_scans;
    }
    if (!max) continue;
    op->SetArgument(max_parameter, max);
    ++links.made;
  }
}

bool LinkMaxes(Module& module, const passes::PassContext& context) {
  Links links;
  for (const Block* block : module.body().AllBlocks()) LinkBlock(*block, links);
  context.note(absl::StrCat(links.made, " links, ", links.shared_scans, " shared scans"));
  return links.made > 0;
}

const bool kRegistered = passes::RegisterPass(
    {.name = "link_xpu_op_max_pass",
     .description = "Hands each fused op the max that its operand's producer has found.",
     .run = LinkMaxes,
     .capabilities = {{std::string(kFc)}, {std::string(kConv2dXpu)}}});

}  // namespace
}  // namespace frit::xpu
