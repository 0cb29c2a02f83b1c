#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>

#include "frit/compiler/create_model.h"
#include "frit/training/step.h"

namespace frit::training {

// A model compiled for inference, which reads the weights that a trainer's session holds. It is not
// part of the stable API. Errors are thrown.
class Evaluation {
 public:
  // The parameters named in `live` are the session's, and the others are constants. It returns the
  // first output and those in `outputs`, or all if that is absent. `compile` are the step's
  // options.
  Evaluation(ModelEntry model, const TrainingOptions& options, ModelOptions compile,
             std::set<std::string> live, std::optional<Strings> outputs);

  const Strings& input_names() const { return input_names_; }
  // By the outputs' keys or names. It leaves `owner` as it was, but bound to nothing.
  NamedTensors Run(Session* owner, std::span<const Tensor> batch);

 private:
  std::optional<Session> session_;
  Strings input_names_;
};

// The entry, with each of its programs changed by `finish`, which adds the inputs `added`.
ModelEntry WithAddedInputs(ModelEntry model, const Strings& added,
                           std::function<frontend::Program(frontend::Program)> finish);

}  // namespace frit::training
