#pragma once

#include <optional>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "frit/hlir/kernel/generic_form.h"

namespace frit::hlir {

// An element of a tensor, as one digit for each axis of `shape`. That may be any shape with the
// tensor's number of elements, so a reshape leaves a position as it is.
struct Position {
  Sizes shape;
  std::vector<GenericAffine> digits;

  // Row-major.
  GenericAffine Offset() const;
};

// Builds a kernel form with no two equal nodes, and with affine indices only. Where an index needs
// a division, the builder stops, and says which axis to split so that the next try needs none.
class FormBuilder {
 public:
  // The axis becomes two, and the inner one has this extent.
  struct Split {
    int axis;
    Size inner_extent;
  };

  explicit FormBuilder(std::vector<GenericAxis> axes);
  FormBuilder(const FormBuilder&) = delete;
  FormBuilder& operator=(const FormBuilder&) = delete;

  GenericForm& form() { return form_; }
  // The point of the space, over these axes.
  Position PositionOver(AxisSet axes) const;
  // The position's digits in another shape.
  std::vector<GenericAffine> Digits(const Position& position, const Sizes& shape);

  NodeId Add(GenericNode node);
  NodeId Constant(Scalar value, DType dtype);
  NodeId Index(const GenericAffine& index);
  NodeId Apply(ScalarOp op, std::initializer_list<NodeId> operands);
  NodeId Cast(NodeId value, DType dtype);

  // `predicate`, which may be kNoNode for true, and also 0 <= index < size. Nothing if that can
  // never hold.
  std::optional<NodeId> Within(NodeId predicate, const GenericAffine& index, const Size& size);

  // Gives up on this try. From then on the builder's results have the right types but no meaning.
  void Stop() { stopped_ = true; }
  bool stopped() const { return stopped_; }
  const std::optional<Split>& wanted_split() const { return wanted_split_; }

  // Drops unused nodes, and merges axes that every index steps through together.
  GenericForm Finish() &&;

 private:
  struct NodeContents {
    const GenericForm* form;
    size_t operator()(NodeId id) const;
    bool operator()(NodeId a, NodeId b) const;
  };

  NodeId Index(const GenericAffine& index, DType dtype);
  DType IndexType(const GenericAffine& index) const;
  // The quotient and the remainder.
  std::pair<GenericAffine, GenericAffine> Divide(const GenericAffine& dividend,
                                                 const Size& divisor);

  GenericForm form_;
  absl::flat_hash_set<NodeId, NodeContents, NodeContents> distinct_;
  bool stopped_ = false;
  std::optional<Split> wanted_split_;
};

}  // namespace frit::hlir
