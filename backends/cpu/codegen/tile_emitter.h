#pragma once

#include <map>
#include <utility>
#include <vector>

#include "frit/backends/cpu/codegen/function_builder.h"
#include "frit/backends/cpu/codegen/schedule.h"

namespace frit::cpu {

// Where in the loop nest code is being written, and what is known there.
struct Tile {
  // The tile's first point along each axis whose loop is open.
  std::vector<Expr> origin;
  hlir::AxisSet open_axes = 0;
  // Fewer than the schedule's at the end of an axis.
  int lanes = 1;
  int rows = 1;
  // If set, only this many of the lanes are within the axis. The others touch no buffer.
  Expr active_lanes;
  int innermost_axis = kNoAxis;
  LLVMBasicBlockRef before_innermost_loop = nullptr;
  // By node and row. A value that varies along the vector axis is a vector.
  std::map<std::pair<hlir::NodeId, int>, Expr> values;
  std::vector<Stash> filled_stashes;
};

// Writes the code of a kernel form's nodes and stores for one tile.
class TileEmitter {
 public:
  TileEmitter(FunctionBuilder& builder, const hlir::GenericForm& form, const Schedule& schedule);

  Tile& tile() { return tile_; }

  // The node's reductions must be in `tile().values` already.
  Expr Value(hlir::NodeId id, int row);
  // Computes now whatever `roots` need that no loop still to be opened changes.
  void Hoist(const std::vector<hlir::NodeId>& roots);
  // Which lanes are active, in a tile that has `active_lanes`.
  Expr Mask();
  bool IsStashed(hlir::NodeId id) const;

  // `streams` writes past the caches.
  void Store(const hlir::GenericStore& store, int row, bool streams);
  // Whether the tile's rows, lane by lane, are one run of memory, which `StoreInterleaved` writes.
  bool Interleaves(const hlir::GenericStore& store) const;
  void StoreInterleaved(const hlir::GenericStore& store);
  void Fill(const Stash& stash);
  void PrefetchNextRow(hlir::NodeId load);

 private:
  int LanesOf(hlir::AxisSet varies_along) const;
  LLVMTypeRef StoredType(DType dtype, int lanes) const;
  Expr Compute(hlir::NodeId id, int row);
  // Whether a node only selects among constants and widened halves. Then `Picked` gives it as a
  // half, with no conversion.
  bool OnlyPicks(hlir::NodeId id, DType half, int depth = 0) const;
  Expr Picked(hlir::NodeId id, int row, DType half);
  // At the first lane, and without the terms of nodes that are vectors.
  Expr ScalarOffset(const hlir::GenericAffine& index, int row);
  Expr LaneOffsets(const hlir::GenericAffine& index, int row, DType dtype);
  Expr Scaled(Expr value, const Size& factor);
  Expr Address(int buffer, Expr offset);
  Expr StashAddress(const Stash& stash);

  bool MayStrayFar(const hlir::GenericNode& load) const;
  Expr Load(hlir::NodeId id, int row);
  Expr LoadContiguous(const hlir::GenericNode& load, int row, int lanes, int64_t stride);
  Expr LoadMasked(const hlir::GenericNode& load, int row, Expr predicate);
  Expr LoadStrided(const hlir::GenericNode& load, int row, int lanes);
  Expr LoadEachLane(const hlir::GenericNode& load, Expr offsets, Expr predicate);
  Expr LoadNearby(const hlir::GenericNode& load, Expr offsets, Expr predicate);
  Expr PredicateOf(const hlir::GenericNode& load, int row, int lanes);
  Expr LoadTransposed(hlir::NodeId id, int row);
  Expr LoadInput(int buffer, LLVMTypeRef type, Expr pointer);
  Expr FromStored(Expr value, DType dtype);
  Expr ValueToStore(const hlir::GenericStore& store, int row);
  void FailWhere(Expr failed, int check);

  FunctionBuilder& builder_;
  const hlir::GenericForm& form_;
  const Schedule& schedule_;
  std::vector<Expr> buffers_;
  Expr scratch_;
  Tile tile_;
};

}  // namespace frit::cpu
