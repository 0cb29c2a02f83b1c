#include "frit/compiler/fritx/recorder.h"

#include <algorithm>
#include <set>

#include "frit/compiler/plan/lowering.h"
#include "frit/hlir/builtin_apis.h"
#include "frit/ir/primitives/views.h"
#include "frit/ir/proto/external_data.h"

namespace frit::fritx {
namespace {

std::pair<const std::byte*, int64_t> MemoryOf(const Tensor& tensor) {
  return {tensor.data(), tensor.num_bytes()};
}

// A generated kernel may have a constant's elements built in, without reading them in a run.
bool OnlyFeedsLibraries(Value value) {
  return std::ranges::all_of(value.users(), [](const Op* user) {
    return user->api() == hlir::kViewApi ? OnlyFeedsLibraries(user->result())
                                         : user->is_custom_call();
  });
}

}  // namespace

std::string Recorder::Code(const std::string& key, absl::FunctionRef<std::string()> name_generator,
                           absl::FunctionRef<std::string()> generate) {
  std::string code = source_.Code(key, name_generator, generate);
  const std::lock_guard lock(mutex_);
  return code_[key] = std::move(code);
}

Tensor Recorder::Packed(const Tensor& constant, const hlir::Packing& packing,
                        absl::FunctionRef<Tensor()> pack) {
  Tensor copy = source_.Packed(constant, packing, pack);
  const std::lock_guard lock(mutex_);
  auto& copies = constants_[MemoryOf(constant)].packed;
  if (std::ranges::none_of(copies, [&](const auto& entry) { return entry.first == packing; })) {
    copies.emplace_back(packing, copy);
  }
  return copy;
}

Contents Recorder::Finish(const hlir::Graph& graph, const hlir::BuildOptions& options,
                          const runtime::Plan& plan) && {
  std::set<std::pair<const std::byte*, int64_t>> needed;
  for (const Tensor& constant : compiler::ConstantsRead(plan)) needed.insert(MemoryOf(constant));
  for (const Op* op : graph.module().body().AllOps()) {
    if (hlir::IsData(*op) && !(op->Is(kConstant) && OnlyFeedsLibraries(op->result()))) {
      needed.insert(MemoryOf(DataOf(*op)));
    }
  }

  Contents contents{.target = options.target,
                    .allow_tf32 = options.allow_tf32,
                    .caches = options.machine->caches,
                    .code = std::move(code_)};
  std::map<std::pair<const std::byte*, int64_t>, int64_t> numbers;
  contents.graph = SerializeWithoutData(graph.module(), [&](const Tensor& tensor) {
    const auto [number, is_new] = numbers.try_emplace(MemoryOf(tensor), numbers.size());
    if (!is_new) return number->second;
    Contents::Constant& constant = contents.constants.emplace_back(constants_[MemoryOf(tensor)]);
    constant.bytes = tensor.num_bytes();
    const bool can_unpack =
        !constant.packed.empty() && std::ranges::all_of(constant.packed, [](const auto& entry) {
          return entry.first.transform.empty();
        });
    if (!can_unpack || needed.contains(MemoryOf(tensor))) constant.elements = tensor;
    return number->second;
  });
  return contents;
}

}  // namespace frit::fritx
