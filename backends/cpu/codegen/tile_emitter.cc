#include "frit/backends/cpu/codegen/tile_emitter.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdlib>

#include "frit/backends/cpu/codegen/scalar_ops.h"
#include "frit/backends/cpu/generated/generated_kernel.h"
#include "frit/hlir/kernel/overwriting.h"
#include "frit/ir/error.h"

namespace frit::cpu {
namespace {

using hlir::Affine;
using hlir::AxisBit;
using hlir::kNoNode;
using hlir::Node;
using hlir::NodeId;

constexpr int64_t kCacheLine = 64;
constexpr int64_t kMaxZerosBytes = 16 << 10;

Expr Reversed(Expr vector) {
  std::vector<int> picks;
  for (int lane = vector.lanes(); lane-- > 0;) picks.push_back(lane);
  return vector.Shuffle(vector, picks);
}

// For AVX2, LLVM 21 can turn a mask that it finds to be all false into a load of every lane.
Expr Opaque(Expr mask) {
  const Expr lanes = mask.Convert(LLVMSExt, mask.builder().Type(DType::kI32)).BitsAs(DType::kF32);
  return Intrinsic("llvm.arithmetic.fence", {lanes}).BitsAs(DType::kI32) < 0;
}

// Of a square whose side is a power of two. Each round swaps one bit of the row with that bit of
// the lane.
void Transpose(std::vector<Expr>& rows) {
  const int side = static_cast<int>(rows.size());
  for (int bit = 1; bit < side; bit *= 2) {
    std::vector<int> low;
    std::vector<int> high;
    for (int lane = 0; lane < side; ++lane) {
      low.push_back(lane & bit ? side + lane - bit : lane);
      high.push_back(low.back() + bit);
    }
    for (int row = 0; row < side; ++row) {
      if (row & bit) continue;
      const Expr first = rows[row];
      rows[row] = first.Shuffle(rows[row + bit], low);
      rows[row + bit] = first.Shuffle(rows[row + bit], high);
    }
  }
}

}  // namespace

TileEmitter::TileEmitter(FunctionBuilder& builder, const hlir::KernelForm& form,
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
    const Node& node = form_.nodes[id];
    if ((node.varies_along & ~tile_.open_axes) == 0) {
      for (int row = 0; row < tile_.rows; ++row) Value(id, row);
    } else if (!IsStashed(id)) {
      for (NodeId dependency : node.Dependencies()) is_needed[dependency] = true;
    }
  }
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

Expr TileEmitter::Compute(NodeId id, int row) {
  const Node& node = form_.nodes[id];
  if (IsStashed(id)) {
    return builder_.Load(builder_.Type(node.dtype, LanesOf(node.varies_along)),
                         StashAddress(*std::ranges::find(tile_.filled_stashes, id, &Stash::node)));
  }
  std::vector<Expr> operands;
  for (NodeId operand : node.operands) operands.push_back(Value(operand, row));
  switch (node.kind) {
    case Node::kConstant:
      return builder_.Constant(node.constant, builder_.Type(node.dtype));
    case Node::kIndex:
      return LaneOffsets(node.index, row, node.dtype);
    case Node::kLoad:
      return FromStored(Load(id, row), node.dtype);
    case Node::kApply: {
      const DType from = form_.nodes[node.operands.back()].dtype;
      return node.op == ScalarOp::kCast ? EmitCast(operands[0], from, node.dtype)
                                        : EmitScalarOp(node.op, from, operands);
    }
    case Node::kCheckedIndex: {
      const Expr fits = IsBelowUnsigned(operands[0], node.limit);
      FailWhere(
          node.predicate == kNoNode ? fits ^ true : (fits ^ true) & Value(node.predicate, row),
          node.check);
      return Select(fits, operands[0], 0);
    }
    case Node::kRandomCounter:
      return builder_.Load(
          builder_.Type(DType::kI64),
          builder_.Offset(builder_.Argument(offsetof(KernelCall, state), builder_.PointerType()),
                          offsetof(runtime::RunState, random_counter)));
    case Node::kReduce:
      break;
  }
  Throw(absl::StatusCode::kInternal, "a kernel needs a reduction before its stage");
}

Expr TileEmitter::ScalarOffset(const Affine& index, int row) {
  Expr offset = builder_.Int(0);
  for (const auto& [node, factor] : index.nodes) {
    if (Value(node, row).lanes() == 1) offset = offset + Value(node, row) * factor;
  }
  for (const auto& [axis, factor] : index.axes) offset = offset + tile_.origin[axis] * factor;
  return offset + (index.constant + row * index.FactorOf(schedule_.tile_axis));
}

Expr TileEmitter::LaneOffsets(const Affine& index, int row, DType dtype) {
  Expr offsets = EmitCast(ScalarOffset(index, row), DType::kI64, dtype);
  if (const int64_t stride = index.FactorOf(schedule_.vector_axis); stride != 0) {
    offsets = offsets + builder_.LaneNumbers(dtype, tile_.lanes) * stride;
  }
  for (const auto& [node, factor] : index.nodes) {
    const Expr value = Value(node, row);
    if (value.lanes() > 1) offsets = offsets + EmitCast(value, DType::kI64, dtype) * factor;
  }
  return offsets;
}

Expr TileEmitter::Address(int buffer, Expr offset) {
  return builder_.Offset(buffers_[buffer], offset * ByteWidth(form_.buffers[buffer].dtype));
}

Expr TileEmitter::StashAddress(const Stash& stash) {
  Expr position = builder_.Int(0);
  for (int axis : schedule_.reduction_loops)
    position = position * form_.axes[axis].extent + tile_.origin[axis];
  const int64_t step = schedule_.lanes * ByteWidth(form_.nodes[stash.node].dtype);
  return builder_.Offset(scratch_, position * step + stash.offset);
}

void TileEmitter::Fill(const Stash& stash) {
  builder_.Store(Value(stash.node, 0), StashAddress(stash));
}

Expr TileEmitter::LoadInput(int buffer, LLVMTypeRef type, Expr pointer) {
  const Expr value = builder_.Load(type, pointer);
  // LLVM may repeat an invariant load after the store that has overwritten its element.
  const bool may_change = std::ranges::any_of(form_.stores, [&](const hlir::Store& store) {
    return hlir::MayOverwrite(form_, buffer, store);
  });
  if (!may_change) builder_.Annotate(value, "invariant.load", {});
  return value;
}

Expr TileEmitter::Load(NodeId id, int row) {
  const Node& load = form_.nodes[id];
  const int lanes = LanesOf(form_.VariesAlong(load.index));
  const int64_t stride = load.index.FactorOf(schedule_.vector_axis);
  const bool is_affine = LanesOf(form_.VariesAlong({.nodes = load.index.nodes})) == 1;
  const Expr predicate = load.predicate == kNoNode ? Expr() : Value(load.predicate, row);
  LLVMTypeRef element = StoredType(load.dtype, 1);

  if (is_affine && (lanes == 1 || std::abs(stride) == 1) &&
      (!predicate || predicate.lanes() == 1)) {
    return LoadContiguous(load, row, lanes, stride);
  }
  if (is_affine && stride == 1 && ByteWidth(load.dtype) >= 4) {
    const Expr zeros = builder_.Constant(0, StoredType(load.dtype, lanes));
    return builder_.CallIntrinsic(
        "llvm.masked.load", {zeros.type(), builder_.PointerType()},
        {Address(load.buffer, ScalarOffset(load.index, row)),
         builder_.Constant(1, builder_.Type(DType::kI32)), Opaque(predicate), zeros});
  }
  std::vector<Expr> elements;
  if (is_affine && !predicate) {
    if (load.index.FactorOf(schedule_.tile_axis) == 1 && load.index.nodes.empty() &&
        tile_.rows == lanes && std::has_single_bit<unsigned>(lanes) && !form_.is_contraction) {
      return LoadTransposed(id, row);
    }
    const Expr first = ScalarOffset(load.index, row);
    for (int lane = 0; lane < lanes; ++lane) {
      elements.push_back(
          LoadInput(load.buffer, element, Address(load.buffer, first + lane * stride)));
    }
    return builder_.FromLanes(elements);
  }
  // Lanes that are switched off read element 0, which saves a branch for each.
  const DType offset_type = form_.Needs64BitIndices() ? DType::kI64 : DType::kI32;
  Expr offsets = LaneOffsets(load.index, row, offset_type);
  if (predicate) offsets = Select(predicate, offsets, 0);
  for (int lane = 0; lane < offsets.lanes(); ++lane) {
    const Expr offset = EmitCast(offsets.Lane(lane), offset_type, DType::kI64);
    elements.push_back(LoadInput(load.buffer, element, Address(load.buffer, offset)));
  }
  return predicate ? Select(predicate, builder_.FromLanes(elements), 0)
                   : builder_.FromLanes(elements);
}

Expr TileEmitter::LoadContiguous(const Node& load, int row, int lanes, int64_t stride) {
  const int64_t width = ByteWidth(load.dtype);
  Affine index = load.index + (stride < 0 ? (lanes - 1) * stride : 0);
  const auto address = [&] { return Address(load.buffer, ScalarOffset(index, row)); };
  const auto guarded_address = [&](int64_t bytes) {
    const Expr zeros = builder_.Zeros(static_cast<int64_t>(std::bit_ceil<uint64_t>(bytes)));
    return Select(Value(load.predicate, row), address(), zeros);
  };

  // Where the predicate fails the load reads zeros instead. If it holds or fails for the whole
  // innermost loop, as it does for a convolution's padding, that choice is made before the loop.
  const int inner = tile_.innermost_axis;
  const int64_t inner_stride = index.FactorOf(inner);
  const int64_t span = (form_.Extent(AxisBit(inner)) * inner_stride + lanes) * width;
  Expr pointer;
  if (load.predicate == kNoNode) {
    pointer = address();
  } else if (inner_stride > 0 && span <= kMaxZerosBytes && index.nodes.empty() &&
             inner != schedule_.tile_axis && form_.nodes[load.predicate].depth == 0 &&
             !(form_.nodes[load.predicate].varies_along & AxisBit(inner))) {
    index = index + Affine{.axes = {{inner, -inner_stride}}};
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
  const Node& load = form_.nodes[id];
  const Expr first = ScalarOffset(load.index, 0);
  std::vector<Expr> square;
  for (int lane = 0; lane < tile_.lanes; ++lane) {
    const Expr offset = first + lane * load.index.FactorOf(schedule_.vector_axis);
    square.push_back(
        LoadInput(load.buffer, StoredType(load.dtype, tile_.rows), Address(load.buffer, offset)));
  }
  Transpose(square);
  for (int other = 0; other < tile_.rows; ++other)
    tile_.values[{id, other}] = FromStored(square[other], load.dtype);
  return square[row];
}

void TileEmitter::Store(const hlir::Store& store, int row, bool streams) {
  if (store.buffer < 0) return FailWhere(Value(store.value, row) ^ true, store.check);
  const DType dtype = form_.buffers[store.buffer].dtype;
  const int lanes = LanesOf(form_.VariesAlong(store.index));
  Expr value = Value(store.value, row).Spread(lanes);
  if (dtype == DType::kBool) value = EmitCast(value, dtype, DType::kU8);
  const Expr first = ScalarOffset(store.index, row);
  const int64_t stride = store.index.FactorOf(schedule_.vector_axis);
  if (stride != 1) {
    for (int lane = 0; lane < lanes; ++lane)
      builder_.Store(value.Lane(lane), Address(store.buffer, first + lane * stride));
    return;
  }
  const Expr pointer = Address(store.buffer, first);
  // Every line must be written whole by one kind of store, or it would be flushed half full.
  const auto fills_lines = [&](int64_t elements) {
    return elements * ByteWidth(dtype) % kCacheLine == 0;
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
  const Node& node = form_.nodes[load];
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
  if (failed.lanes() > 1)
    failed = builder_.CallIntrinsic("llvm.vector.reduce.or", {failed.type()}, {failed});
  builder_.If(failed, [&] {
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
