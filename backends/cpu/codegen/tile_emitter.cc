#include "frit/backends/cpu/codegen/tile_emitter.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdlib>

#include "frit/backends/cpu/codegen/scalar_ops.h"
#include "frit/backends/cpu/codegen/shuffles.h"
#include "frit/backends/cpu/generated/generated_kernel.h"
#include "frit/hlir/kernel/overwriting.h"
#include "frit/ir/error.h"

namespace frit::cpu {
namespace {

using hlir::AxisBit;
using hlir::GenericAffine;
using hlir::GenericNode;
using hlir::kNoNode;
using hlir::NodeId;

constexpr int64_t kCacheLine = 64;
constexpr int64_t kMaxZerosBytes = 16 << 10;

// For AVX2, LLVM 21 can turn a mask that it finds to be all false into a load of every lane.
Expr Opaque(Expr mask) {
  const Expr lanes = mask.Convert(LLVMSExt, mask.builder().Type(DType::kI32)).BitsAs(DType::kF32);
  return Intrinsic("llvm.arithmetic.fence", {lanes}).BitsAs(DType::kI32) < 0;
}

}  // namespace

TileEmitter::TileEmitter(FunctionBuilder& builder, const hlir::GenericForm& form,
                         const Schedule& schedule)
    : builder_(builder),
      form_(form),
      schedule_(schedule),
      scratch_(builder.Argument(offsetof(KernelCall, scratch), builder.PointerType())),
      tile_{.origin = std::vector<Expr>(form.axes.size())} {
  const Expr table = builder.Argument(offsetof(KernelCall, buffers), builder.PointerType());
  for (size_t buffer = 0; buffer < form.buffers.size(); ++buffer) {
    buffers_.push_back(
        builder.Load(builder.PointerType(), builder.Offset(table, buffer * sizeof(void*))));
  }
}

Expr TileEmitter::Value(NodeId id, int row) {
  const std::pair key(id, form_.nodes[id].varies_along & AxisBit(schedule_.tile_axis) ? row : 0);
  if (const auto known = tile_.values.find(key); known != tile_.values.end()) return known->second;
  const Expr value = Compute(id, key.second).Spread(LanesOf(form_.nodes[id].varies_along));
  return tile_.values[key] = value;
}

void TileEmitter::Hoist(const std::vector<NodeId>& roots) {
  std::vector<bool> is_needed(form_.nodes.size());
  for (NodeId root : roots) is_needed[root] = true;
  for (auto id = static_cast<NodeId>(form_.nodes.size()); id-- > 0;) {
    if (!is_needed[id]) continue;
    const GenericNode& node = form_.nodes[id];
    if ((node.varies_along & ~tile_.open_axes) == 0) {
      for (int row = 0; row < tile_.rows; ++row) Value(id, row);
    } else if (!IsStashed(id)) {
      for (NodeId dependency : node.Dependencies()) is_needed[dependency] = true;
    }
  }
}

Expr TileEmitter::Mask() {
  return builder_.LaneNumbers(DType::kI32, tile_.lanes) <
         EmitCast(tile_.active_lanes, DType::kI64, DType::kI32);
}

bool TileEmitter::IsStashed(NodeId id) const {
  return std::ranges::count(tile_.filled_stashes, id, &Stash::node) > 0;
}

int TileEmitter::LanesOf(hlir::AxisSet varies_along) const {
  return varies_along & AxisBit(schedule_.vector_axis) ? tile_.lanes : 1;
}

LLVMTypeRef TileEmitter::StoredType(DType dtype, int lanes) const {
  return builder_.Type(dtype == DType::kBool ? DType::kU8 : dtype, lanes);
}

Expr TileEmitter::FromStored(Expr value, DType dtype) {
  return dtype == DType::kBool ? IsNotEqual(value, 0) : value;
}

bool TileEmitter::OnlyPicks(NodeId id, DType half, int depth) const {
  // The search visits a shared node once for each path to it.
  constexpr int kDeepest = 6;
  const GenericNode& node = form_.nodes[id];
  if (node.kind == GenericNode::kConstant) return true;
  if (node.kind != GenericNode::kApply || depth > kDeepest || IsStashed(id)) return false;
  if (node.op == ScalarOp::kCast) return form_.nodes[node.operands[0]].dtype == half;
  return node.op == ScalarOp::kSelect && OnlyPicks(node.operands[1], half, depth + 1) &&
         OnlyPicks(node.operands[2], half, depth + 1);
}

Expr TileEmitter::Picked(NodeId id, int row, DType half) {
  const GenericNode& node = form_.nodes[id];
  if (node.kind == GenericNode::kConstant) return EmitCast(Value(id, row), node.dtype, half);
  const Expr first = Value(node.operands[0], row);
  if (node.op == ScalarOp::kCast) return first;
  const int lanes = LanesOf(node.varies_along);
  return Select(first, Picked(node.operands[1], row, half).Spread(lanes),
                Picked(node.operands[2], row, half).Spread(lanes));
}

Expr TileEmitter::Compute(NodeId id, int row) {
  const GenericNode& node = form_.nodes[id];
  if (IsStashed(id)) {
    return builder_.Load(builder_.Type(node.dtype, LanesOf(node.varies_along)),
                         StashAddress(*std::ranges::find(tile_.filled_stashes, id, &Stash::node)));
  }
  if (node.op == ScalarOp::kCast && IsHalf(node.dtype) && OnlyPicks(node.operands[0], node.dtype))
    return Picked(node.operands[0], row, node.dtype);
  std::vector<Expr> operands;
  for (NodeId operand : node.operands) operands.push_back(Value(operand, row));
  switch (node.kind) {
    case GenericNode::kConstant:
      return builder_.Constant(node.constant, builder_.Type(node.dtype));
    case GenericNode::kIndex:
      return LaneOffsets(node.index, row, node.dtype);
    case GenericNode::kLoad:
      return FromStored(Load(id, row), node.dtype);
    case GenericNode::kApply: {
      const DType from = form_.nodes[node.operands.back()].dtype;
      return node.op == ScalarOp::kCast ? EmitCast(operands[0], from, node.dtype)
                                        : EmitScalarOp(node.op, from, operands);
    }
    case GenericNode::kCheckedIndex: {
      const Expr fits = IsBelowUnsigned(operands[0], builder_.Number(node.limit));
      FailWhere(
          node.predicate == kNoNode ? fits ^ true : (fits ^ true) & Value(node.predicate, row),
          node.check);
      return Select(fits, operands[0], 0);
    }
    case GenericNode::kRandomCounter:
      return builder_.Load(
          builder_.Type(DType::kI64),
          builder_.Offset(builder_.Argument(offsetof(KernelCall, state), builder_.PointerType()),
                          offsetof(runtime::RunState, random_counter)));
    case GenericNode::kReduce:
      break;
  }
  Throw(absl::StatusCode::kInternal, "a kernel needs a reduction before its stage");
}

Expr TileEmitter::Scaled(Expr value, const Size& factor) {
  const Expr number = builder_.Number(factor);
  return value * (value.element_type() == number.type()
                      ? number
                      : number.Convert(LLVMTrunc, value.element_type()));
}

Expr TileEmitter::ScalarOffset(const GenericAffine& index, int row) {
  Expr offset = builder_.Int(0);
  for (const auto& [node, factor] : index.nodes) {
    if (Value(node, row).lanes() == 1) offset = offset + Scaled(Value(node, row), factor);
  }
  for (const auto& [axis, factor] : index.axes)
    offset = offset + Scaled(tile_.origin[axis], factor);
  return offset + builder_.Number(index.constant + row * index.FactorOf(schedule_.tile_axis));
}

Expr TileEmitter::LaneOffsets(const GenericAffine& index, int row, DType dtype) {
  Expr offsets = EmitCast(ScalarOffset(index, row), DType::kI64, dtype);
  if (const Size stride = index.FactorOf(schedule_.vector_axis); !Same(stride, 0)) {
    offsets = offsets + Scaled(builder_.LaneNumbers(dtype, tile_.lanes), stride);
  }
  for (const auto& [node, factor] : index.nodes) {
    const Expr value = Value(node, row);
    if (value.lanes() > 1) offsets = offsets + Scaled(EmitCast(value, DType::kI64, dtype), factor);
  }
  return offsets;
}

Expr TileEmitter::Address(int buffer, Expr offset) {
  return builder_.Offset(buffers_[buffer], offset * ByteWidth(form_.buffers[buffer].dtype));
}

Expr TileEmitter::StashAddress(const Stash& stash) {
  Expr position = builder_.Int(0);
  for (int axis : schedule_.reduction_loops)
    position = Scaled(position, form_.axes[axis].extent) + tile_.origin[axis];
  const int64_t step = schedule_.lanes * ByteWidth(form_.nodes[stash.node].dtype);
  return builder_.Offset(scratch_, position * step + builder_.Number(stash.offset));
}

void TileEmitter::Fill(const Stash& stash) {
  builder_.Store(Value(stash.node, 0), StashAddress(stash));
}

Expr TileEmitter::LoadInput(int buffer, LLVMTypeRef type, Expr pointer) {
  const Expr value = builder_.Load(type, pointer);
  // LLVM may repeat an invariant load after the store that has overwritten its element.
  const bool may_change = std::ranges::any_of(form_.stores, [&](const hlir::GenericStore& store) {
    return hlir::MayOverwrite(form_, buffer, store);
  });
  if (!may_change) builder_.Annotate(value, "invariant.load", {});
  return value;
}

// Null if the load always happens.
Expr TileEmitter::PredicateOf(const GenericNode& load, int row, int lanes) {
  const Expr predicate = load.predicate == kNoNode ? Expr() : Value(load.predicate, row);
  if (!tile_.active_lanes || (lanes == 1 && (!predicate || predicate.lanes() == 1)))
    return predicate;
  return predicate ? predicate & Mask() : Mask();
}

bool TileEmitter::MayStrayFar(const GenericNode& load) const {
  constexpr int64_t kNear = 1024;
  const auto [least, greatest] = form_.Range(load.index);
  return !KnownAtMost(-kNear, least) ||
         !KnownAtMost(greatest, NumElements(form_.buffers[load.buffer].shape) + kNear);
}

Expr TileEmitter::Load(NodeId id, int row) {
  const GenericNode& load = form_.nodes[id];
  const int lanes = LanesOf(form_.VariesAlong(load.index));
  const Size stride = load.index.FactorOf(schedule_.vector_axis);
  const bool is_affine = LanesOf(form_.VariesAlong({.nodes = load.index.nodes})) == 1;
  const Expr predicate = PredicateOf(load, row, lanes);
  LLVMTypeRef element = StoredType(load.dtype, 1);

  if (is_affine && (lanes == 1 || hlir::IsUnit(stride)) && (!predicate || predicate.lanes() == 1)) {
    return LoadContiguous(load, row, lanes, lanes == 1 ? 0 : stride.hint());
  }
  if (is_affine && lanes == 1) {
    const Expr offset = Select(AnyLane(predicate), ScalarOffset(load.index, row), 0);
    const Expr value = LoadInput(load.buffer, element, Address(load.buffer, offset));
    return Select(predicate, value.Spread(predicate.lanes()), 0);
  }
  if (is_affine && hlir::IsUnit(stride) && ByteWidth(load.dtype) >= schedule_.least_masked_width)
    return LoadMasked(load, row, predicate);
  if (IsSquareAcross(form_, load, schedule_.vector_axis, schedule_.tile_axis) &&
      !tile_.active_lanes && tile_.rows == lanes && std::has_single_bit<unsigned>(lanes) &&
      !form_.is_contraction) {
    return LoadTransposed(id, row);
  }
  if (is_affine && !predicate) {
    if (IsShortStride(stride) && lanes >= kLongestShortStride) return LoadStrided(load, row, lanes);
    const Expr first = ScalarOffset(load.index, row);
    std::vector<Expr> elements;
    for (int lane = 0; lane < lanes; ++lane) {
      elements.push_back(LoadInput(load.buffer, element,
                                   Address(load.buffer, first + builder_.Number(lane * stride))));
    }
    return builder_.FromLanes(elements);
  }
  const Expr offsets =
      LaneOffsets(load.index, row, form_.Needs64BitIndices() ? DType::kI64 : DType::kI32);
  const bool may_be_near = stride.is_static() && std::abs(stride.hint()) <= 2 &&
                           !form_.Needs64BitIndices() && 2 * lanes > schedule_.permuted_lanes;
  const Expr value =
      may_be_near ? LoadNearby(load, offsets, predicate) : LoadEachLane(load, offsets, predicate);
  return predicate ? Select(predicate, value, 0) : value;
}

Expr TileEmitter::LoadMasked(const GenericNode& load, int row, Expr predicate) {
  const int lanes = predicate.lanes();
  const bool runs_backwards = load.index.FactorOf(schedule_.vector_axis).hint() < 0;
  const Expr zeros = builder_.Constant(0, StoredType(load.dtype, lanes));
  Expr offset = ScalarOffset(load.index + (runs_backwards ? 1 - lanes : 0), row);
  // Lanes that are switched off cannot fault, but on an unmapped page they take a hundred cycles.
  if (load.predicate != kNoNode && MayStrayFar(load))
    offset = Select(AnyLane(predicate), offset, 0);
  const Expr value = builder_.CallIntrinsic(
      "llvm.masked.load", {zeros.type(), builder_.PointerType()},
      {Address(load.buffer, offset), builder_.Constant(1, builder_.Type(DType::kI32)),
       Opaque(runs_backwards ? Reversed(predicate) : predicate), zeros});
  return runs_backwards ? Reversed(value) : value;
}

// Lanes that are switched off read element 0, which saves a branch for each.
Expr TileEmitter::LoadEachLane(const GenericNode& load, Expr offsets, Expr predicate) {
  if (predicate) offsets = Select(predicate, offsets, 0);
  std::vector<Expr> elements;
  for (int lane = 0; lane < offsets.lanes(); ++lane) {
    const Expr offset = offsets.Lane(lane).Convert(LLVMSExt, builder_.Type(DType::kI64));
    elements.push_back(
        LoadInput(load.buffer, StoredType(load.dtype, 1), Address(load.buffer, offset)));
  }
  return builder_.FromLanes(elements);
}

// Padding and resizing pick elements that are close together. Where those of a register lie within
// two registers' worth of memory, that is loaded and permuted.
Expr TileEmitter::LoadNearby(const GenericNode& load, Expr offsets, Expr predicate) {
  const int lanes = schedule_.permuted_lanes;
  const int window = 2 * lanes;
  const Expr last_start =
      EmitCast(builder_.Number(NumElements(form_.buffers[load.buffer].shape) - window), DType::kI64,
               DType::kI32);
  LLVMTypeRef type = StoredType(load.dtype, lanes);
  LLVMTypeRef bits = LLVMIntTypeInContext(LLVMGetTypeContext(type), 8 * ByteWidth(load.dtype));
  std::vector<Expr> parts;
  for (int first = 0; first < offsets.lanes(); first += lanes) {
    const Expr own = LanesFrom(offsets, first, lanes);
    const Expr is_on =
        predicate ? LanesFrom(predicate.Spread(offsets.lanes()), first, lanes) : Expr();
    const Expr least = builder_.CallIntrinsic("llvm.vector.reduce.smin", {own.type()},
                                              {is_on ? Select(is_on, own, last_start) : own});
    const Expr start = AtMost(least, last_start);
    const Expr picks = is_on ? Select(is_on, own - start, 0) : own - start;
    const Expr part = builder_.Variable(type);
    builder_.If(
        AnyLane(picks > window - 1) | (last_start < 0),
        [&] { builder_.Store(LoadEachLane(load, own, is_on), part); },
        [&] {
          const Expr from = Address(load.buffer, EmitCast(start, DType::kI32, DType::kI64));
          const Expr nearby = builder_.Load(FunctionBuilder::WithLanes(bits, window), from);
          builder_.Store(Permuted(nearby, picks).Convert(LLVMBitCast, LLVMGetElementType(type)),
                         part);
        });
    parts.push_back(builder_.Load(type, part));
  }
  return LanesFrom(Concatenated(parts), 0, offsets.lanes());
}

// Loads all that lies between the lanes. The last piece overlaps, so as to end at the last lane.
Expr TileEmitter::LoadStrided(const GenericNode& load, int row, int lanes) {
  const auto stride = static_cast<int>(load.index.FactorOf(schedule_.vector_axis).hint());
  const Expr first = ScalarOffset(load.index, row);
  const int last_piece = (stride - 1) * lanes;
  std::vector<Expr> pieces;
  for (int start = 0; start <= last_piece; start += lanes) {
    const Expr from =
        Address(load.buffer, first + (start < last_piece ? start : start - stride + 1));
    pieces.push_back(LoadInput(load.buffer, StoredType(load.dtype, lanes), from));
  }
  std::vector<int> picks;
  for (int at = 0; at < lanes * stride; at += stride)
    picks.push_back(at < last_piece ? at : at + stride - 1);
  const Expr all = Concatenated(pieces);
  return all.Shuffle(all, picks);
}

Expr TileEmitter::LoadContiguous(const GenericNode& load, int row, int lanes, int64_t stride) {
  const int64_t width = ByteWidth(load.dtype);
  GenericAffine index = load.index + (stride < 0 ? (lanes - 1) * stride : 0);
  const auto address = [&] { return Address(load.buffer, ScalarOffset(index, row)); };
  const auto guarded_address = [&](int64_t bytes) {
    const Expr zeros = builder_.Zeros(static_cast<int64_t>(std::bit_ceil<uint64_t>(bytes)));
    return Select(Value(load.predicate, row), address(), zeros);
  };

  // Where the predicate fails the load reads zeros instead. If it holds or fails for the whole
  // innermost loop, as it does for a convolution's padding, that choice is made before the loop.
  const int inner = tile_.innermost_axis;
  const int64_t inner_stride = index.FactorOf(inner).is_static() ? index.FactorOf(inner).hint() : 0;
  const int64_t span = ((form_.Extent(AxisBit(inner)) * inner_stride + lanes) * width).most();
  Expr pointer;
  if (load.predicate == kNoNode) {
    pointer = address();
  } else if (inner_stride > 0 && span <= kMaxZerosBytes && index.nodes.empty() &&
             inner != schedule_.tile_axis && form_.nodes[load.predicate].depth == 0 &&
             !(form_.nodes[load.predicate].varies_along & AxisBit(inner))) {
    index = index + GenericAffine{.axes = {{inner, -inner_stride}}};
    pointer = builder_.Offset(
        builder_.InBlock(tile_.before_innermost_loop, [&] { return guarded_address(span); }),
        tile_.origin[inner] * (inner_stride * width));
  } else {
    pointer = guarded_address(lanes * width);
  }
  const Expr value = LoadInput(load.buffer, StoredType(load.dtype, lanes), pointer);
  return stride < 0 ? Reversed(value) : value;
}

Expr TileEmitter::LoadTransposed(NodeId id, int row) {
  const GenericNode& load = form_.nodes[id];
  const bool runs_backwards = load.index.FactorOf(schedule_.tile_axis).hint() < 0;
  Expr first = ScalarOffset(load.index, runs_backwards ? tile_.rows - 1 : 0);
  const Expr predicate = load.predicate == kNoNode ? Expr() : Value(load.predicate, 0);
  if (predicate) first = Select(predicate, first, 0);
  std::vector<Expr> square;
  for (int lane = 0; lane < tile_.lanes; ++lane) {
    const Expr offset = first + builder_.Number(lane * load.index.FactorOf(schedule_.vector_axis));
    square.push_back(
        LoadInput(load.buffer, StoredType(load.dtype, tile_.rows), Address(load.buffer, offset)));
  }
  Transpose(square);
  for (Expr& line : square) line = predicate ? Select(predicate, line, 0) : line;
  if (runs_backwards) std::ranges::reverse(square);
  for (int other = 0; other < tile_.rows; ++other)
    tile_.values[{id, other}] = FromStored(square[other], load.dtype);
  return square[row];
}

bool TileEmitter::Interleaves(const hlir::GenericStore& store) const {
  return store.buffer >= 0 && tile_.rows > 1 && tile_.lanes > 1 && !tile_.active_lanes &&
         Same(store.index.FactorOf(schedule_.tile_axis), 1) &&
         Same(store.index.FactorOf(schedule_.vector_axis), tile_.rows);
}

void TileEmitter::StoreInterleaved(const hlir::GenericStore& store) {
  std::vector<Expr> rows;
  for (int row = 0; row < tile_.rows; ++row) rows.push_back(ValueToStore(store, row));
  builder_.Store(Interleaved(rows), Address(store.buffer, ScalarOffset(store.index, 0)));
}

Expr TileEmitter::ValueToStore(const hlir::GenericStore& store, int row) {
  const Expr value = Value(store.value, row).Spread(LanesOf(form_.VariesAlong(store.index)));
  const DType dtype = form_.buffers[store.buffer].dtype;
  return dtype == DType::kBool ? EmitCast(value, dtype, DType::kU8) : value;
}

void TileEmitter::Store(const hlir::GenericStore& store, int row, bool streams) {
  if (store.buffer < 0) return FailWhere(Value(store.value, row) ^ true, store.check);
  const DType dtype = form_.buffers[store.buffer].dtype;
  const Expr value = ValueToStore(store, row);
  const int lanes = value.lanes();
  const Expr first = ScalarOffset(store.index, row);
  const Size stride = store.index.FactorOf(schedule_.vector_axis);
  const bool is_masked = tile_.active_lanes && lanes > 1;
  if (!Same(stride, 1)) {
    for (int lane = 0; lane < lanes; ++lane) {
      const auto write = [&] {
        builder_.Store(value.Lane(lane),
                       Address(store.buffer, first + builder_.Number(lane * stride)));
      };
      is_masked ? builder_.If(tile_.active_lanes > lane, write) : write();
    }
    return;
  }
  const Expr pointer = Address(store.buffer, first);
  if (is_masked) {
    builder_.CallIntrinsic(
        "llvm.masked.store", {value.type(), builder_.PointerType()},
        {value, pointer, builder_.Constant(1, builder_.Type(DType::kI32)), Mask()});
    return;
  }
  // Every line must be written whole by one kind of store, or it would be flushed half full.
  const auto fills_lines = [&](const Size& elements) {
    return ExactQuotient(elements * ByteWidth(dtype), kCacheLine).has_value();
  };
  if (!streams || !fills_lines(lanes) || !fills_lines(form_.axes[schedule_.vector_axis].extent) ||
      tile_.innermost_axis != schedule_.vector_axis) {
    builder_.Store(value, pointer);
    return;
  }
  const Expr start = buffers_[store.buffer].Convert(LLVMPtrToInt, builder_.Type(DType::kI64));
  builder_.If(
      IsEqual(start & (kCacheLine - 1), 0),
      [&] {
        const Expr instruction = builder_.Store(value, pointer);
        LLVMSetAlignment(instruction.get(), kCacheLine);
        builder_.Annotate(instruction, "nontemporal",
                          {builder_.Constant(1, builder_.Type(DType::kI32))});
      },
      [&] { builder_.Store(value, pointer); });
}

void TileEmitter::PrefetchNextRow(NodeId load) {
  const GenericNode& node = form_.nodes[load];
  const Expr next =
      Address(node.buffer,
              ScalarOffset(node.index + node.index.FactorOf(schedule_.parallel_loops.back()), 0));
  const auto option = [&](int value) {
    return builder_.Constant(value, builder_.Type(DType::kI32));
  };
  for (int64_t byte = 0; byte < tile_.lanes * ByteWidth(node.dtype); byte += kCacheLine) {
    // For reading, into every level, as data.
    builder_.CallIntrinsic("llvm.prefetch", {builder_.PointerType()},
                           {builder_.Offset(next, byte), option(0), option(3), option(1)});
  }
}

void TileEmitter::FailWhere(Expr failed, int check) {
  if (failed.lanes() > 1 && tile_.active_lanes) failed = failed & Mask();
  builder_.IfRarely(AnyLane(failed), [&] {
    const Expr state = builder_.Argument(offsetof(KernelCall, state), builder_.PointerType());
    const Expr error =
        builder_.Argument(offsetof(KernelCall, first_error), builder_.Type(DType::kI32)) + check;
    const Expr store =
        builder_.Store(error, builder_.Offset(state, offsetof(runtime::RunState, error)));
    LLVMSetAlignment(store.get(), alignof(uint32_t));
    LLVMSetOrdering(store.get(), LLVMAtomicOrderingMonotonic);
  });
}

}  // namespace frit::cpu
