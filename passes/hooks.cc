#include <atomic>
#include <filesystem>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "frit/hlir/graph.h"
#include "frit/ir/error.h"
#include "frit/ir/io/files.h"
#include "frit/ir/text/text.h"
#include "frit/passes/manager.h"

namespace frit::passes {
namespace {

constexpr int64_t kMaxDumpedElements = 64;

class GraphvizWriter {
 public:
  std::string Write(const Module& module) {
    WriteBlock(module.body());
    for (size_t index = 0; index < module.output_names().size(); ++index) {
      Connect(module.body().results()[index], AddNode(module.output_names()[index].name, "oval"));
    }
    return absl::StrCat("digraph frit {\n", nodes_, edges_, "}\n");
  }

 private:
  static std::string Label(std::string_view text) {
    const std::string escaped = absl::StrReplaceAll(
        text, {{"\\", "\\\\"}, {"\"", "\\\""}, {"&", "&amp;"}, {"\n", "\\n"}, {{"\0", 1}, " "}});
    return absl::StrCat("label=\"", escaped, "\"");
  }

  static std::string Describe(Value value) {
    return absl::StrCat(value.name(), value.name().empty() ? "" : ": ", value);
  }

  int64_t AddNode(std::string_view label, std::string_view shape) {
    absl::StrAppend(&nodes_, "n", next_id_, " [", Label(label), ", shape=", shape, "];\n");
    return next_id_++;
  }

  void Connect(Value from, int64_t to) {
    absl::StrAppend(&edges_, "n", node_of_.at(from), " -> n", to, ";\n");
  }

  void OpenCluster(std::string_view label) {
    absl::StrAppend(&nodes_, "subgraph cluster_", next_id_++, " {\n", Label(label), ";\n");
  }

  void WriteOp(const Op& op) {
    std::string label = absl::StrCat(op.def().name(), op.is_custom_call() ? " by " : "", op.api());
    for (Value result : op.results()) absl::StrAppend(&label, "\n", Describe(result));
    const int64_t node = AddNode(label, "box");
    for (Value result : op.results()) node_of_[result] = node;
    for (Value operand : op.operands()) Connect(operand, node);
    for (size_t index = 0; index < op.blocks().size(); ++index) {
      OpenCluster(absl::StrCat(op.name(), " block ", index));
      WriteBlock(*op.blocks()[index]);
      nodes_ += "}\n";
      for (Value result : op.blocks()[index]->results()) Connect(result, node);
    }
  }

  void WriteBlock(const Block& block) {
    for (Value input : block.inputs()) node_of_[input] = AddNode(Describe(input), "oval");
    for (const hlir::Group& group : hlir::GroupsOf(block)) {
      const int id = group.ops[0]->group();
      if (id != kNoGroup) OpenCluster(absl::StrCat("group ", id));
      for (const Op* op : group.ops) WriteOp(*op);
      if (id != kNoGroup) nodes_ += "}\n";
    }
  }

  absl::flat_hash_map<Value, int64_t> node_of_;
  int64_t next_id_ = 0;
  std::string nodes_;
  std::string edges_;
};

void Dump(const std::string& dir, int step, const Pass& pass, std::string_view when,
          const Module& module) {
  std::error_code error;
  std::filesystem::create_directories(dir, error);
  Require(!error, "cannot create ", dir, ": ", error.message());
  const std::string stem = absl::StrFormat("%s/%02d_%s.%s", dir, step,
                                           absl::StrReplaceAll(pass.name, {{"/", "_"}}), when);
  OrThrow(WriteFileAtomically(stem + ".frit",
                              PrintModule(module, {.elide_constants_above = kMaxDumpedElements})));
  OrThrow(WriteFileAtomically(stem + ".dot", ToGraphviz(module)));
}

}  // namespace

std::string ToGraphviz(const Module& module) { return GraphvizWriter().Write(module); }

PassHook PassPrinter(std::string dir) {
  const auto step = std::make_shared<std::atomic<int>>(0);
  return {.before = [=](const Pass& pass,
                        const Module& module) { Dump(dir, ++*step, pass, "before", module); },
          .after = [=](const Pass& pass, const Module& module,
                       const PassOutcome&) { Dump(dir, *step, pass, "after", module); }};
}

PassHook PassTimer(std::function<void(std::string_view)> write_line) {
  const auto ops_before = std::make_shared<std::atomic<size_t>>(0);
  return {.before = [=](const Pass&,
                        const Module& module) { *ops_before = module.body().AllOps().size(); },
          .after =
              [=](const Pass& pass, const Module& module, const PassOutcome& outcome) {
                write_line(absl::StrFormat("%-36s %9.3f ms %7d -> %7d ops%s%s", pass.name,
                                           1e3 * outcome.seconds, ops_before->load(),
                                           module.body().AllOps().size(),
                                           outcome.changed ? "" : " (no change)",
                                           outcome.note.empty() ? "" : ": " + outcome.note));
              }};
}

}  // namespace frit::passes
