#include "frit/compiler/file_writer.h"

#include <algorithm>
#include <utility>

#include "frit/ir/process/fork.h"

namespace frit::compiler {
namespace {

void AddOnce(Strings& names, const std::string& name) {
  if (std::ranges::count(names, name) == 0) names.push_back(name);
}

}  // namespace

FileWriter::FileWriter(CompileOptions options) : cache_(CacheOf(options)), recorder_(cache_) {
  Target& target = options.target;
  if (target.arch.empty()) target.arch = hlir::GetBackend(target.key).DefaultArch();
  build_ = BuildOptionsOf(options, recorder_.artifacts());
}

void FileWriter::AddEntry(std::string name, Strings input_names) {
  entries_.push_back({.stored = {std::move(name)}, .order = std::move(input_names)});
}

void FileWriter::AddVariant(const hlir::Graph& graph, NamedTensors values,
                            const std::optional<Checker>& checker) {
  std::string stored = recorder_.Add(BuildGraph(graph, build_, checker));
  Entry& entry = entries_.back();
  entry.is_plain = entry.stored.variants.empty() && !graph.module().has_symbols();
  for (Value input : graph.module().body().inputs()) AddOnce(entry.used, input.name());
  for (const auto& [name, value] : values) {
    if (!value) continue;
    AddOnce(entry.used, name);
    entry.is_plain = false;
  }
  entry.stored.variants.push_back({std::move(stored), std::move(values)});
}

void FileWriter::AddStage(const hlir::Graph& graph, const std::optional<Checker>& checker) {
  Entry& entry = entries_.back();
  entry.is_plain = false;
  entry.stored.variants.back().later_stages.push_back(
      recorder_.Add(BuildGraph(graph, build_, checker)));
}

void FileWriter::Write(const std::string& path) && {
  std::vector<fritx::Contents::Entry> entries;
  for (auto& [stored, order, used, is_plain] : entries_) {
    std::erase_if(order, [&used = used](const std::string& name) {
      return std::ranges::count(used, name) == 0;
    });
    for (const std::string& name : used) AddOnce(order, name);
    if (!is_plain || order != used) stored.input_names = order;
    entries.push_back(std::move(stored));
  }
  fritx::WriteContents(path, std::move(recorder_).Finish(std::move(entries), build_));
}

void Refit(fritx::LoadedFile& file, const std::string& path, CompileOptions options) {
  const DelayForks delay;
  file.UnpackAll();
  options.target = file.target();
  options.allow_tf32 = file.allows_tf32();
  options.libraries = file.libraries();
  FileWriter writer(options);
  for (const auto& [name, input_names, variants] : file.entries()) {
    writer.AddEntry(name, input_names);
    for (const auto& [graph, values, later_stages] : variants) {
      writer.AddVariant(graph, values, CheckerFor(graph.module(), options));
      for (const hlir::Graph& stage : later_stages) writer.AddStage(stage, std::nullopt);
    }
  }
  std::move(writer).Write(path);
}

}  // namespace frit::compiler
