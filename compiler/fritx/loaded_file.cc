#include "frit/compiler/fritx/loaded_file.h"

#include <algorithm>
#include <utility>

#include "frit/ir/core/stages.h"
#include "frit/ir/error.h"
#include "frit/ir/proto/external_data.h"

namespace frit::fritx {

std::unique_ptr<Module> LoadedFile::Variant::Outline() const {
  std::vector<const Module*> modules = {&graph.module()};
  for (const hlir::Graph& stage : later_stages) modules.push_back(&stage.module());
  return OutlineOf(modules);
}

LoadedFile::LoadedFile(std::string path) : path_(std::move(path)) {
  Contents contents = ReadContents(path_);
  try {
    Take(std::move(contents));
  } catch (const Error& error) {
    throw error.Within(path_);
  }
}

void LoadedFile::Take(Contents contents) {
  target_ = contents.target;
  allows_tf32_ = contents.allow_tf32;
  libraries_ = contents.libraries;
  machine_.caches = contents.caches;
  store_.code() = std::move(contents.code);
  constants_.resize(contents.constants.size());
  const auto find_constant = [&](int64_t number, const TensorType& type) {
    Require(number >= 0 && number < std::ssize(constants_) &&
                contents.constants[number].bytes == type.num_bytes(),
            "there is no constant ", number, " of type ", type);
    Tensor& constant = constants_[number];
    if (!constant) {
      auto& [bytes, elements, packed] = contents.constants[number];
      if (elements) store_.Add(elements, packed);
      constant = elements ? elements : store_.AddHollow(type, packed);
    }
    Require(constant.num_bytes() == type.num_bytes(), "constant ", number, " is not ", type);
    return Tensor(type, constant.data(), constant.storage());
  };
  for (const auto& [name, input_names, variants] : contents.entries) {
    Entry& entry = entries_.emplace_back(name, input_names.value_or(Strings()));
    for (const auto& [graph, values, later_stages] : variants) {
      entry.variants.push_back({hlir::Graph(DeserializeWithData(graph, find_constant)), values});
      for (const std::string& stage : later_stages)
        entry.variants.back().later_stages.emplace_back(DeserializeWithData(stage, find_constant));
    }
    if (input_names) continue;
    for (Value input : entry.variants[0].graph.module().body().inputs()) {
      entry.input_names.push_back(input.name());
    }
  }
  std::erase_if(constants_, [](const Tensor& constant) { return !constant; });
}

void LoadedFile::UnpackAll() try { store_.Fill(constants_); } catch (const Error& error) {
  throw error.Within(path_);
}

std::vector<compiler::BuiltGraph> LoadedFile::Build(const std::vector<const hlir::Graph*>& graphs,
                                                    const CompiledFileOptions& options) try {
  const auto& warn = options.warn;
  const hlir::BuildOptions build{.target = target_,
                                 .pool = options.pool ? options.pool : runtime::SharedThreadPool(),
                                 .allow_tf32 = allows_tf32_,
                                 .artifacts = &store_,
                                 .machine = &machine_,
                                 .libraries = libraries_,
                                 .cache_dir = options.cache_dir};
  // A file from Frit 0.1 lacks these kernels, and this binary may be unable to generate them.
  const auto on_no_undo = [&](const absl::Status& status) {
    if (!warn) return;
    warn(absl::StrCat(path_,
                      " will copy the whole of the state that it scatters into, in each run: ",
                      status.message()));
  };
  std::vector<compiler::BuiltGraph> built;
  built.reserve(graphs.size());
  for (const hlir::Graph* graph : graphs) {
    // A kernel that read a packed copy when the file was written may read the constant itself here.
    store_.Fill(compiler::ConstantsRead(built.emplace_back(*graph, build, on_no_undo).plan()));
  }
  store_.Seal();
  if (warn && store_.num_generated() + store_.num_packed() > 0) {
    warn(absl::StrCat(path_, " was made with another processor, thread count or version ",
                      "of Frit, so ", store_.num_generated(), " kernels were generated and ",
                      store_.num_packed(), " weights packed again. To save that time, ",
                      "run `frit compile` on it here"));
  }
  return built;
} catch (const Error& error) {
  throw error.Within(absl::StrCat(path_, ", which was compiled for ", target_.key,
                                  target_.arch.empty() ? "" : " with ", target_.arch));
}

std::shared_ptr<const runtime::Executable> LoadedFile::Link(const CompiledFileOptions& options) {
  if (!entries_[0].variants[0].later_stages.empty())
    Unsupported(path_, ": its shapes depend on data, so it needs LoadCompiledModel");
  std::vector<compiler::BuiltGraph> built = Build({&graph()}, options);
  return built[0].Link(built[0].TakePlan());
}

}  // namespace frit::fritx
