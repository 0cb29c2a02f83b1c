#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "frit/backends/cpu/packed/partition.h"
#include "frit/backends/cpu/packed/routines.h"
#include "frit/backends/cpu/packed/row_list.h"
#include "frit/backends/cpu/packed/weight_panels.h"
#include "frit/backends/gemm/problem.h"
#include "frit/hlir/backend.h"

// The blocked matrix product behind both GEMMs and convolutions.
namespace frit::cpu::packed {

// Has the kernel read the value, and returns its place among the buffers. That is -1 if it is null.
int AddRead(Value value, hlir::BuiltKernel& built);

// One problem of a kernel. The graph may be gone by the time it runs, so `Run` reads no Value.
class Product {
 public:
  // With `panels`, all of y is packed before any of it is used. With `patches`, x is a batch of
  // images, and each matrix of the problem is a group.
  Product(gemm::Problem problem, const Routines& routines, const hlir::BuildOptions& options,
          std::optional<WeightPanels> panels = {}, std::optional<Patches> patches = {});

  // Has each run leave out the rows of zeros in its factors, if their layout allows that.
  void SkipZeroRows();

  // One kernel for independent products.
  static hlir::BuiltKernel Assemble(std::vector<Product> products,
                                    const hlir::BuildOptions& options);

 private:
  class Kernel;

  enum class Reading : uint8_t {
    kPrepacked,
    kPackedForEachRun,
    // Each block of a panel is packed just before it is used.
    kPackedInBlocks,
    kRowsInPlace,
    kColumnsInPlace,
  };

  // The axis along which a run may leave some positions out.
  enum class Skipping : uint8_t { kNone, kRows, kDepth };

  // What one run does, and where.
  struct Work {
    std::byte* const* buffers;
    // The packed copy of y, or the sums of each part of the depth.
    std::byte* shared;
    SortedRows sorted;
  };

  int64_t skippable() const;
  SortedRows SortRows(std::byte* const* buffers, int64_t* memory, runtime::ThreadPool& pool) const;
  // A row of zeros gives zeros only if y is finite, and then any row's result is too.
  bool HasSkippedRightly(const Work& work) const;
  Epilogue EpilogueAt(std::byte* const* buffers, int64_t matrix, int64_t row, int64_t column) const;
  void FinishRowsLeftOut(int64_t first, int64_t end, const Work& work, std::byte* scratch) const;
  int64_t x_block_stride() const;
  int64_t worker_bytes() const;
  int64_t OffsetOf(const gemm::Problem::Matrices& matrices, int64_t matrix) const;
  int64_t shared_bytes() const;
  int64_t units() const { return partition_.units() * depth_parts_; }
  int64_t least_panels() const;
  int64_t grain() const;
  bool SkipsRows(const Work& work) const;
  Partition PartitionOf(const Work& work) const;
  void Prepare(const Work& work, runtime::ThreadPool& pool) const;
  // Does some of the units.
  void Run(int64_t first, int64_t end, const Work& work, std::byte* scratch) const;
  void RunPart(int64_t unit, const Work& work, std::byte* scratch) const;
  // With `only_block` it leaves the sums of that block of the depth.
  void RunSpan(const Partition::Span& span, const Work& work, std::byte* scratch, float* sums,
               std::optional<int64_t> only_block) const;

  gemm::Problem problem_;
  std::optional<WeightPanels> panels_;
  std::optional<Patches> patches_;
  const Routines* routines_;
  int64_t width_;
  DType y_dtype_;
  int64_t y_bytes_;
  Reading y_reading_;
  Skipping skipping_ = Skipping::kNone;
  Partition partition_;
  int workers_;
  // More than 1 if each block of the depth is a unit of its own.
  int64_t depth_parts_ = 1;
  int64_t span_columns_;
  int64_t depth_block_;
  int64_t sums_floats_;
  int64_t x_block_floats_;
  // Where the operands are among the launch's buffers. -1 for one that is absent.
  struct Slots {
    int x, y, bias, residual, out;
  } slots_ = {};
};

}  // namespace frit::cpu::packed
