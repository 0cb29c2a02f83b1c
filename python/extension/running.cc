#include "frit/python/extension/running.h"

#include <algorithm>
#include <map>
#include <string_view>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "frit/compiler/create_model.h"
#include "frit/compiler/variants/session_internals.h"
#include "frit/python/extension/gil.h"
#include "frit/python/extension/options.h"
#include "frit/tools/shapes_text.h"

namespace frit::python {

using compiler::SessionInternals;

// A session, which one call at a time may use.
struct Runner::Seat {
  Session session;
  // The `ForkGeneration` of the process whose call is using it, or zero if it is free.
  int taken_in = 0;
  // The outputs' `Ports` as the session is bound now, or null if nobody has asked for them.
  nb::object outputs;
  // The device that its first call was for. A call on host memory is for the first.
  int ordinal = 0;
};

namespace {

// One call's use of a session. A forked child reuses the sessions that the parent's other threads
// were using, since those hold the model's state.
class BorrowedSession {
 public:
  // It prefers a session that is ready for the inputs.
  explicit BorrowedSession(Runner& runner, std::string_view entry = "",
                           const Arrays* inputs = nullptr) {
    const int generation = ForkGeneration();
    const int ordinal = inputs == nullptr ? 0 : std::max(inputs->gpu, 0);
    for (const std::shared_ptr<Runner::Seat>& seat : runner.seats) {
      if (seat->taken_in == generation || (!runner.has_state && seat->ordinal != ordinal)) continue;
      if (inputs != nullptr) executable_ = seat->session.BoundFor(inputs->tensors, entry);
      if (!seat_ || executable_ != nullptr) seat_ = seat;
      if (executable_ != nullptr) break;
    }
    if (!seat_) {
      seat_ = runner.seats.emplace_back(std::make_shared<Runner::Seat>(Session(runner.model)));
      seat_->ordinal = ordinal;
    }
    seat_->taken_in = generation;
  }
  BorrowedSession(const BorrowedSession&) = delete;
  ~BorrowedSession() { seat_->taken_in = 0; }

  Session& operator*() const { return seat_->session; }
  Session* operator->() const { return &seat_->session; }
  nb::object& outputs() const { return seat_->outputs; }

  // For the arguments of the constructor. Null if the shapes depend on data.
  const runtime::Executable* Bind(std::string_view entry, const Arrays& inputs) {
    if (executable_ == nullptr) {
      seat_->outputs.reset();
      executable_ = WithoutGil([&] {
        Session& session = seat_->session;
        return inputs.gpu == Arrays::kHost
                   ? SessionInternals::Bind(session, inputs.tensors, entry)
                   : OrThrow(session.BindOn(inputs.gpu, inputs.ForGpu(), entry));
      });
    }
    return executable_;
  }

 private:
  std::shared_ptr<Runner::Seat> seat_;
  const runtime::Executable* executable_ = nullptr;
};

}  // namespace

Runner RunnerOf(std::vector<ModelEntry> entries, nb::handle options) {
  auto warnings = std::make_shared<Warnings>();
  ModelOptions chosen = ModelOptionsFrom(options);
  chosen.warn = Warnings::Into(warnings);
  return {WithoutGil([&] { return OrThrow(CreateModel(std::move(entries), std::move(chosen))); }),
          std::move(warnings)};
}

Runner NewRunner(const std::vector<EntrySource>& sources, nb::handle options) {
  std::vector<ModelEntry> entries;
  entries.reserve(sources.size());
  for (const EntrySource& source : sources) entries.push_back(EntryOf(source));
  return RunnerOf(std::move(entries), options);
}

Runner ReadCompiled(const std::string& path, nb::handle options) {
  auto warnings = std::make_shared<Warnings>();
  const CompiledFileOptions load{PoolFrom(options), Warnings::Into(warnings),
                                 CacheDirFrom(options)};
  return {WithoutGil([&] { return OrThrow(LoadCompiledModel(path, load)); }), std::move(warnings)};
}

Runner ShareModel(const Runner& runner) {
  return {runner.model, runner.warnings, {}, runner.has_state};
}

void Save(const Runner& runner, const std::string& path, const std::string& entry,
          const NamedTensors& example) {
  std::map<std::string, NamedTensors> examples;
  if (!example.empty()) examples[entry] = example;
  WithoutGil([&] { OrThrow(runner.model.Save(path, examples)); });
}

std::vector<std::tuple<std::string, Strings>> EntriesOf(const Runner& runner) {
  return WithoutGil([&] {
    std::vector<std::tuple<std::string, Strings>> entries;
    for (const std::string& name : runner.model.entries()) {
      entries.emplace_back(name, OrThrow(runner.model.InputNames(name)));
    }
    return entries;
  });
}

bool ImportEntry(const Runner& runner, const std::string& entry) {
  return WithoutGil(
      [&] { return !OrThrow(runner.model.Signature(entry)).symbols->list().empty(); });
}

void Prepare(const Runner& runner, const std::string& entry, nb::handle inputs) {
  const Arrays* arrays = inputs.is_none() ? nullptr : &nb::cast<const Arrays&>(inputs);
  WithoutGil([&] {
    if (arrays != nullptr) return SessionInternals::Compile(runner.model, entry, arrays->tensors);
    SessionInternals::CompileAtHints(runner.model, entry);
  });
}

bool HasState(Runner& runner) {
  return runner.has_state = WithoutGil([&] { return !OrThrow(runner.model.States()).empty(); });
}

int64_t Compilations(const Runner& runner) {
  return WithoutGil([&] { return runner.model.compilations(); });
}

std::string DescribeShapesOf(const Runner& runner, const std::string& entry) {
  return WithoutGil([&] { return tools::ShapesText(runner.model, entry); });
}

Ports InputHints(const Runner& runner, const std::string& entry) {
  std::vector<runtime::Port> ports;
  const ModelSignature signature =
      WithoutGil([&] { return OrThrow(runner.model.Signature(entry)); });
  for (const ModelSignature::Port& port : signature.inputs)
    ports.push_back({port.name, port.type.hints()});
  return PortsOf(ports);
}

Strings TakeWarnings(const Runner& runner) { return runner.warnings->Take(); }

nb::object Bind(Runner& runner, const std::string& entry, const Arrays& inputs) {
  BorrowedSession session(runner, entry, &inputs);
  const runtime::Executable* executable = session.Bind(entry, inputs);
  if (executable == nullptr) return nb::none();
  if (!session.outputs()) session.outputs() = nb::cast(PortsOf(executable->outputs()));
  return session.outputs();
}

void RunInto(Runner& runner, std::string_view entry, const Arrays& inputs,
             DestinationFor destination_for, const nb::int_& random_counter, uintptr_t stream) {
  BorrowedSession session(runner, entry, &inputs);
  const runtime::Executable* executable = session.Bind(entry, inputs);
  // A seed may be any integer, and only its low 64 bits count.
  session->set_random_counter(PyLong_AsUnsignedLongLongMask(random_counter.ptr()));
  if (executable == nullptr) {
    executable =
        WithoutGil([&] { return &SessionInternals::StartRun(*session, inputs.tensors, entry); });
  }
  const Destination& destination = destination_for(*executable);
  const Arrays& outputs = destination.outputs;
  WithoutGil([&] {
    OrThrow(inputs.gpu == Arrays::kHost
                ? SessionInternals::FinishRun(*session, inputs.tensors, outputs.tensors)
                : session->Enqueue(StreamOf(inputs.gpu, stream), inputs.ForGpu(), outputs.ForGpu(),
                                   entry, destination.workspace));
  });
}

// It reads the list in place, since converting it to a vector would be much of a small call's cost.
nb::list Run(Runner& runner, const std::string& entry, const Arrays& inputs, nb::handle given,
             const nb::int_& random_counter, uintptr_t stream) {
  Destination written;
  nb::list outputs;
  const auto view_outputs = [&](const runtime::Executable& executable) -> const Destination& {
    outputs = nb::cast<nb::list>(nb::isinstance<nb::list>(given)
                                     ? nb::borrow(given)
                                     : CallPython(given, nb::cast(PortsOf(executable.outputs()))));
    Require(outputs.size() == executable.outputs().size(), "the number of outputs is wrong");
    for (const runtime::Port& port : executable.outputs()) {
      AddOutput(outputs[written.outputs.tensors.size()], port.type, written.outputs);
    }
    return written;
  };
  RunInto(runner, entry, inputs, view_outputs, random_counter, stream);
  return outputs;
}

// A session that another thread is using reports to that thread.
void Wait(Runner& runner) {
  for (const std::shared_ptr<Runner::Seat>& seat : std::vector(runner.seats)) {
    if (seat->taken_in == ForkGeneration()) continue;
    seat->taken_in = ForkGeneration();
    const absl::Cleanup free = [&] { seat->taken_in = 0; };
    WithoutGil([&] { OrThrow(seat->session.Wait()); });
  }
}

void DropState(Runner& runner) { runner.seats.clear(); }

NamedTensors GetState(Runner& runner) {
  const BorrowedSession session(runner);
  return WithoutGil([&] {
    NamedTensors tensors;
    for (const runtime::State& state : OrThrow(runner.model.States())) {
      tensors[state.names[0]] = OrThrow(session->GetParameter(state.names[0]));
    }
    return tensors;
  });
}

void SetState(Runner& runner, const NamedTensors& tensors) {
  runner.has_state = true;
  const BorrowedSession session(runner);
  WithoutGil([&] {
    for (const auto& [name, tensor] : tensors) OrThrow(session->SetParameter(name, tensor));
  });
}

}  // namespace frit::python
