#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "frit/backends/cuda/function.h"
#include "frit/runtime/kernel.h"

namespace frit::cuda {

// Up to `kVectorBytes`, for an address or an offset.
int64_t AlignmentOf(uint64_t bytes);

class GeneratedKernel : public runtime::Kernel {
 public:
  // A plan's launches, each with its function.
  struct Variant {
    KernelPlan plan;
    std::vector<Function*> functions;
  };

  // `alignments` are those that the buffers are expected to have. A run on buffers that have less
  // first compiles a variant for them.
  GeneratedKernel(Planner planner, Ints alignments, std::string arch);

  const Variant& expected() const { return expected_; }

  void Prepare() const override;
  void Run(const runtime::Launch& launch) const override;
  int64_t scratch_bytes() const override { return expected_.plan.scratch_bytes; }

 private:
  Variant MakeVariant(const Ints& alignments) const;
  const Variant& VariantFor(const runtime::Launch& launch) const;

  Planner planner_;
  Ints alignments_;
  std::string arch_;
  Variant expected_;
  mutable std::mutex mutex_;
  mutable std::map<Ints, Variant> others_;
};

}  // namespace frit::cuda
