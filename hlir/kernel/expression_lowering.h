#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "frit/hlir/graph.h"
#include "frit/hlir/kernel/form_builder.h"

namespace frit::hlir {

// Whether a reduction of this many terms needs an axis to run along.
inline bool NeedsAnAxis(const Size& length) { return length.hint() > 1 || !length.is_static(); }

// Turns the elements of a group's values into nodes, from the outputs back to the inputs. It stops
// the builder where the group has no form in the builder's space.
class ExpressionLowering {
 public:
  ExpressionLowering(const Group& group, FormBuilder& builder);

  // `value` at `position`, which is in range wherever `predicate` holds. A half is given as the
  // f32 of the same value.
  NodeId Element(Value value, const Position& position, NodeId predicate = kNoNode);

  // The number of the check with this message.
  int Check(const Op& op, std::string_view problem);
  std::vector<std::string>& checks() { return checks_; }

 private:
  NodeId Compute(const Op& op, const Position& position, NodeId predicate);
  NodeId Elementwise(const Op& op, const Position& position, NodeId predicate);
  NodeId View(const Op& op, const Position& position, NodeId predicate);
  NodeId Concat(const Op& op, const Position& position, NodeId predicate);
  NodeId Gather(const Op& op, const Position& position, NodeId predicate);
  NodeId Random(const Op& op, const Position& position);
  NodeId Reduction(const Op& op, const Position& position, NodeId predicate);
  // Each gives the term that its op combines, for a result element and a step of the reduction.
  NodeId ReduceTerm(const Op& op, const Position& position, const Position& step);
  NodeId MatmulTerm(const Op& op, const Position& position, const Position& step);
  NodeId WindowTerm(const Op& op, const Position& position, const Position& step);

  // `value` at `digits` where those along `axes` are in range, and `outside` elsewhere.
  NodeId ElementOr(Value value, std::vector<GenericAffine> digits, const Ints& axes,
                   NodeId predicate, NodeId outside);
  NodeId Constant(Scalar value, DType dtype);
  NodeId Rounded(NodeId value, DType dtype);

  FormBuilder& builder_;
  absl::flat_hash_map<Value, int> buffers_;
  absl::flat_hash_map<std::tuple<Value, GenericAffine, NodeId>, NodeId> elements_;
  std::vector<std::string> checks_;
  int64_t elements_left_;
};

}  // namespace frit::hlir
