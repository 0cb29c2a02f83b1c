#include "frit/backends/cuda/codegen/form_source.h"

#include <algorithm>
#include <utility>

#include <limits>
#include "absl/strings/str_cat.h"
#include "frit/backends/cuda/codegen/scalar_ops.h"

namespace frit::cuda {
namespace {

using hlir::GenericNode;
using hlir::NodeId;

// The nodes that need a statement, in order.
std::vector<NodeId> NodesToDefine(const hlir::GenericForm& form, const Work& work) {
  std::vector<bool> is_needed(form.nodes.size());
  for (NodeId id : work.wanted) is_needed[id] = true;
  for (const hlir::GenericStore& store : work.stores) is_needed[store.value] = true;
  std::vector<NodeId> ids;
  for (auto id = static_cast<NodeId>(form.nodes.size()); id-- > 0;) {
    const GenericNode& node = form.nodes[id];
    if (!is_needed[id] || work.known.contains(id)) continue;
    for (NodeId dependency : node.Dependencies()) is_needed[dependency] = true;
    if (node.kind != GenericNode::kConstant && node.kind != GenericNode::kIndex) ids.push_back(id);
  }
  std::ranges::reverse(ids);
  return ids;
}

// The comparisons guard symbolic spans, since 64-bit division is several times slower.
bool NeedsWideIndices(const hlir::GenericForm& form) {
  return std::ranges::any_of(hlir::IndexSpansOf(form), [](const Size& span) {
    return span > std::numeric_limits<int32_t>::max();
  });
}

}  // namespace

FormSource::FormSource(const BoundForm& bound)
    : Source(NeedsWideIndices(bound.form)), form_(bound.form), alignments_(bound.alignments) {
  std::vector<bool> may_overlap(form_.buffers.size());
  if (bound.in_place) {
    ReturnIfRunHasFailed();
    for (const auto& [read, write] : *bound.in_place)
      may_overlap[read] = may_overlap[form_.num_reads + write] = true;
  }
  for (int buffer = 0; buffer < std::ssize(form_.buffers); ++buffer) {
    const std::string name = absl::StrCat("b", buffer);
    const std::string_view type = StoredType(form_.buffers[buffer].dtype);
    buffer < form_.num_reads ? Reads(name, type, bound.pointers[buffer], may_overlap[buffer])
                             : Writes(name, type, bound.pointers[buffer], may_overlap[buffer]);
  }
}

void FormSource::Decode(std::string_view counter, hlir::AxisSet axes, Vector vector) {
  Ints order = Iota(std::ssize(form_.axes));
  std::erase_if(order, [&](int axis) { return !(axes & hlir::AxisBit(axis)); });
  std::ranges::stable_partition(order, [&](int axis) { return axis != vector.axis; });
  hlir::AxisSet inner = axes;
  for (int64_t axis : order) {
    const int64_t lanes = axis == vector.axis ? vector.lanes : 1;
    inner &= ~hlir::AxisBit(axis);
    const Size divisor = CountVectors(form_, inner, vector);
    const std::string quotient =
        Same(divisor, 1) ? "" : absl::StrCat(" / Count(", Number(divisor), ")");
    const std::string remainder =
        axis == order[0] ? ""
                         : absl::StrCat(" % Count(", Number(form_.axes[axis].extent / lanes), ")");
    Add("const Index i$0 = $1$2$3$4;", axis, counter, quotient, remainder,
        lanes > 1 ? absl::StrCat(" * ", lanes) : "");
  }
}

void FormSource::Emit(const Work& work) {
  work_ = &work;
  varies_by_lane_ = VariesByLane(form_, work.vector);
  const std::vector<NodeId> ids = NodesToDefine(form_, work);
  for (NodeId id : ids) {
    const GenericNode& node = form_.nodes[id];
    if (!varies_by_lane_[id]) Define(id);
    if (!IsPacked(node)) continue;
    Add("$0 in$1 = {};", PackType(node.buffer), id);
    Add("$0in$1 = LoadPack<$2>(b$3 + ($4));",
        If(node.predicate == hlir::kNoNode ? "" : Name(node.predicate)), id, PackType(node.buffer),
        node.buffer, Offset(node.index));
  }
  const auto is_packed = [&](const hlir::GenericStore& store) {
    return store.buffer >= 0 &&
           IsPackable(form_, alignments_, store.buffer, store.index, work.vector);
  };
  for (const hlir::GenericStore& store : work.stores) {
    if (is_packed(store)) Add("$0 out$1;", PackType(store.buffer), store.buffer);
  }

  is_in_lane_loop_ = work.vector.lanes > 1;
  if (is_in_lane_loop_) Unrolled("l", work.vector.lanes);
  for (NodeId id : ids) {
    if (varies_by_lane_[id]) Define(id);
  }
  if (work.use) work.use();
  for (const hlir::GenericStore& store : work.stores) {
    is_packed(store) ? Add("out$0.at[l] = $1;", store.buffer, Name(store.value)) : StoreLane(store);
  }
  if (std::exchange(is_in_lane_loop_, false)) Add("}");

  for (const hlir::GenericStore& store : work.stores) {
    if (!is_packed(store)) continue;
    Add("$0StorePack(b$1 + ($2), out$1);", If(work.guard), store.buffer, Offset(store.index));
  }
  work_ = nullptr;
}

std::string FormSource::Name(NodeId id) {
  if (const auto known = work_->known.find(id); known != work_->known.end()) return known->second;
  const GenericNode& node = form_.nodes[id];
  if (node.kind == GenericNode::kConstant) return Literal(node.constant, node.dtype);
  if (node.kind == GenericNode::kIndex)
    return absl::StrCat(node.dtype, "(", Offset(node.index), ")");
  return absl::StrCat("v", id);
}

bool FormSource::IsPacked(const GenericNode& node) const {
  return node.kind == GenericNode::kLoad &&
         (node.predicate == hlir::kNoNode || !varies_by_lane_[node.predicate]) &&
         IsPackable(form_, alignments_, node.buffer, node.index, work_->vector);
}

std::string FormSource::PackType(int buffer) const {
  return absl::StrCat("Pack<", StoredType(form_.buffers[buffer].dtype), ", ", work_->vector.lanes,
                      ">");
}

// Outside the lane loop, that of the first lane.
std::string FormSource::Offset(const hlir::GenericAffine& index) {
  std::string text = Same(index.constant, 0) ? "" : Number(index.constant);
  const auto add = [&](const std::string& variable, const Size& factor) {
    absl::StrAppend(&text, text.empty() ? "" : " + ", variable,
                    Same(factor, 1) ? "" : absl::StrCat(" * ", Number(factor)));
  };
  for (const auto& [axis, factor] : index.axes) {
    const bool has_lane = is_in_lane_loop_ && axis == work_->vector.axis;
    add(has_lane ? absl::StrCat("(i", axis, " + l)") : absl::StrCat("i", axis), factor);
  }
  for (const auto& [id, factor] : index.nodes) add(absl::StrCat("Index(", Name(id), ")"), factor);
  return text.empty() ? "0" : text;
}

std::string FormSource::Expression(NodeId id) {
  const GenericNode& node = form_.nodes[id];
  if (node.kind == GenericNode::kRandomCounter) return "state->random_counter";
  if (IsPacked(node)) return absl::StrCat("in", id, ".at[l]");
  if (node.kind == GenericNode::kLoad) {
    std::string load = absl::StrCat("b", node.buffer, "[", Offset(node.index), "]");
    if (node.predicate == hlir::kNoNode) return load;
    return absl::StrCat(Name(node.predicate), " ? ", load, " : ", StoredType(node.dtype), "()");
  }
  std::vector<std::string> operands;
  for (NodeId operand : node.operands) operands.push_back(Name(operand));
  if (node.kind == GenericNode::kCheckedIndex) {
    return absl::Substitute("u64($0) < $1 ? $0 : 0", operands[0], Number(node.limit));
  }
  const GenericNode& last = form_.nodes[node.operands.back()];
  if (node.op != ScalarOp::kCast) return ScalarExpression(node.op, last.dtype, operands);
  // A bf16 program rounds after each op, and this way that takes one instruction.
  if (last.dtype == DType::kBF16 && last.op == ScalarOp::kCast &&
      !work_->known.contains(node.operands[0])) {
    return absl::StrCat("__uint_as_float(RoundToBF16(", Name(last.operands[0]), "))");
  }
  return CastExpression(operands[0], last.dtype, node.dtype);
}

void FormSource::Define(NodeId id) {
  const GenericNode& node = form_.nodes[id];
  Add("const $0 v$1 = $2;", DTypeName(node.dtype), id, Expression(id));
  if (node.kind != GenericNode::kCheckedIndex) return;
  Add("$0Fail(state, first_error + $1);",
      If(Both(node.predicate == hlir::kNoNode ? "" : Name(node.predicate),
              absl::StrCat("u64(", Name(node.operands[0]), ") >= ", Number(node.limit)))),
      node.check);
}

void FormSource::StoreLane(const hlir::GenericStore& store) {
  if (store.buffer < 0) {
    Add("$0Fail(state, first_error + $1);", If(Both(work_->guard, "!" + Name(store.value))),
        store.check);
  } else {
    Add("$0b$1[$2] = $3;", If(work_->guard), store.buffer, Offset(store.index), Name(store.value));
  }
}

}  // namespace frit::cuda
