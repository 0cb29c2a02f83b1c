#include "frit/python/extension/ranks.h"

#include <memory>
#include <string>
#include <tuple>

#include "frit/python/extension/gil.h"
#include "frit/training/together.h"

namespace frit::python {
namespace {

// Its engine is a Python object, which frit/_torch/group.py describes.
class PythonGroup : public runtime::ProcessGroup {
 public:
  PythonGroup(int rank, int size, nb::handle engine)
      : ProcessGroup(rank, size), engine_(engine.inc_ref()) {}

 private:
  void Begin(const runtime::Exchange& exchange) override {
    const auto [kind, dtype, count, from, to, root] = exchange;
    Call("begin", int{kind}, std::string(DTypeName(dtype)), count,
         reinterpret_cast<uintptr_t>(from), reinterpret_cast<uintptr_t>(to), root);
  }
  void Wait(const std::byte* to) override { Call("wait", reinterpret_cast<uintptr_t>(to)); }

  template <typename... Arguments>
  void Call(const char* method, const Arguments&... arguments) {
    WithGil([&] {
      const nb::object failure = CallPython(nb::getattr(engine_, method), nb::cast(arguments)...);
      if (!failure.is_none()) Fail(nb::cast<std::string>(failure));
    });
  }

  // Never released, as the group is not.
  nb::handle engine_;
};

std::tuple<int, int> JoinMpi() {
  const training::Rank rank = WithoutGil([] { return OrThrow(training::JoinRanks()); });
  return {rank.number, rank.count};
}

void JoinEngine(int rank, int size, nb::handle engine) {
  training::JoinRanks(std::make_unique<PythonGroup>(rank, size, engine));
}

// Takes this rank's part in a step that it cannot start, so that the others fail too.
void FailStep(const std::string& cause) {
  const runtime::ProcessGroup& group = *runtime::JoinedGroup();
  WithoutGil([&] {
    return Guard([&] {
      training::Agree({group.rank(), group.size()}, "", absl::InvalidArgumentError(cause));
    });
  }).IgnoreError();
}

double RankTimeout() { return runtime::RankTimeout().count(); }

}  // namespace

void DefineRanks(nb::module_& module) {
  module.def("join_mpi", JoinMpi);
  module.def("join_engine", JoinEngine);
  module.def("leave_ranks", [] { return WithoutGil(training::LeaveRanks); });
  module.def("fail_step", FailStep);
  module.def("threads_for_rank", training::ThreadsForRank);
  module.def("rank_timeout", RankTimeout);
}

}  // namespace frit::python
