#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "frit/compiler/model.h"

namespace frit::compiler {

// What Frit's own tools do with a session. It is not part of the stable API.
struct SessionInternals {
  // As last bound. Null until then.
  static runtime::Context* ContextOf(Session& session) { return session.context_.get(); }

  // As `Model::Bind` and `BindAtHints`, also for a model whose shapes depend on data. Errors are
  // thrown, here and in the next three.
  static void Compile(const Model& model, std::string_view entry, std::span<const Tensor> inputs);
  // The executable of each stage.
  static std::vector<std::shared_ptr<const runtime::Executable>> CompileAtHints(
      const Model& model, std::string_view entry = "");

  // As `Session::Bind`, but null if the shapes depend on data.
  static const runtime::Executable* Bind(Session& session, std::span<const Tensor> inputs,
                                         std::string_view entry);
  // `Session::Run` in two halves. The first does all that is needed to know the outputs' types, and
  // returns the executable that has them.
  using ProfilerFor = std::function<runtime::Profiler*(const runtime::Executable&)>;
  static const runtime::Executable& StartRun(Session& session, std::span<const Tensor> inputs,
                                             std::string_view entry = "",
                                             const ProfilerFor& profiler_for = nullptr);
  static absl::Status FinishRun(Session& session, std::span<const Tensor> inputs,
                                std::span<const Tensor> outputs,
                                runtime::Profiler* profiler = nullptr);

  // Gives `to` the arena, the state and the random counter of `from`, which is left as if new.
  static void MoveState(Session& from, Session& to) {
    to.context_ = std::move(from.context_);
    to.unsent_parameters_ = std::exchange(from.unsent_parameters_, {});
    to.first_random_counter_ = std::exchange(from.first_random_counter_, 0);
    to.binding_ = from.binding_ = nullptr;
  }
};

}  // namespace frit::compiler
