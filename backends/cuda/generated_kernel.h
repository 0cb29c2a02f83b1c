#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include <memory>
#include "frit/backends/cuda/function.h"
#include "frit/ir/sizes/symbols.h"
#include "frit/runtime/kernel.h"

namespace frit::cuda {

// A step's launches, for any sizes.
class GeneratedCode {
 public:
  // A plan's launches, each with its function.
  struct Variant {
    KernelPlan plan;
    std::vector<Function*> functions;
  };

  // `alignments` are those that the buffers are expected to have. A run on buffers that have less
  // first compiles a variant for them. The planner's sizes are in `symbols`, which may be null.
  GeneratedCode(Planner planner, Ints alignments, std::string arch,
                std::shared_ptr<Symbols> symbols = nullptr);

  const Variant& expected() const { return expected_; }
  const Variant& VariantFor(const runtime::Launch& launch) const;

 private:
  Variant MakeVariant(const Ints& alignments) const;

  std::shared_ptr<Symbols> symbols_;
  Planner planner_;
  Ints alignments_;
  std::string arch_;
  Variant expected_;
  mutable std::mutex mutex_;
  mutable std::map<Ints, Variant> others_;
};

// The kernel for a call in which the symbols have these values.
std::shared_ptr<const runtime::Kernel> BindKernel(std::shared_ptr<const GeneratedCode> code,
                                                  Ints values = {});

}  // namespace frit::cuda
