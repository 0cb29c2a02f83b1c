#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "frit/ir/core/module.h"

namespace frit::frontend {

// A model or a training step: composites and primitives, with implicit broadcasting. Copies are
// independent, and share their weights' memory.
class Program {
 public:
  Program() : module_(std::make_unique<Module>()) {}
  explicit Program(std::unique_ptr<Module> module) : module_(std::move(module)) {}
  Program(const Program& other) : module_(other.module_->Clone()) {}
  Program& operator=(const Program& other) { return *this = Program(other); }
  Program(Program&&) = default;
  Program& operator=(Program&&) = default;

  Module& module() { return *module_; }
  const Module& module() const { return *module_; }
  std::unique_ptr<Module> TakeModule() && { return std::move(module_); }

  // Makes these the outputs. Each is an output's name or key, or any value's name. An empty list
  // keeps the outputs as they are.
  absl::Status Fetch(const std::vector<std::string>& fetch_ids);

  // Gives parameters new values, by name. On an unknown name or a wrong type nothing changes.
  absl::Status ReplaceWeights(const NamedTensors& weights);

 private:
  std::unique_ptr<Module> module_;
};

}  // namespace frit::frontend
