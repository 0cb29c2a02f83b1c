#include "frit/compiler/fritx/recorder.h"

#include <utility>

#include "frit/compiler/weights/spare_constants.h"
#include "frit/ir/proto/external_data.h"

namespace frit::fritx {

using compiler::KeyOf;

std::string Recorder::Add(const compiler::BuiltGraph& built) {
  const std::set<compiler::ConstantKey> kept = compiler::ConstantsToKeep(built, store_);
  return SerializeWithoutData(built.module(), [&](const Tensor& tensor) {
    const auto [number, is_new] = numbers_.try_emplace(KeyOf(tensor), numbers_.size());
    if (is_new) constants_.push_back(tensor);
    if (kept.contains(KeyOf(tensor))) kept_.insert(KeyOf(tensor));
    return number->second;
  });
}

Contents Recorder::Finish(std::vector<Contents::Entry> entries,
                          const hlir::BuildOptions& options) && {
  Contents contents{.target = options.target,
                    .allow_tf32 = options.allow_tf32,
                    .libraries = options.libraries,
                    .caches = options.machine->caches,
                    .entries = std::move(entries),
                    .code = std::move(store_.code())};
  for (const Tensor& constant : constants_) {
    contents.constants.push_back({constant.num_bytes(),
                                  kept_.contains(KeyOf(constant)) ? constant : Tensor(),
                                  store_.CopiesOf(constant)});
  }
  return contents;
}

}  // namespace frit::fritx
