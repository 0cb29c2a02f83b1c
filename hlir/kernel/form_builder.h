#pragma once

#include <optional>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "frit/hlir/kernel/form.h"

namespace frit::hlir {

// An element of a tensor, as one digit for each axis of `shape`. That may be any shape with the
// tensor's number of elements, so a reshape leaves a position as it is.
struct Position {
  Shape shape;
  std::vector<Affine> digits;

  // Row-major.
  Affine Offset() const;
};

// Builds a kernel form with no two equal nodes, and with affine indices only. Where an index needs
// a division, the builder stops, and says which axis to split so that the next try needs none.
class FormBuilder {
 public:
  // The axis becomes two, and the inner one has this extent.
  struct Split {
    int axis;
    int64_t inner_extent;
  };

  explicit FormBuilder(std::vector<Axis> axes);
  FormBuilder(const FormBuilder&) = delete;
  FormBuilder& operator=(const FormBuilder&) = delete;

  KernelForm& form() { return form_; }
  // The point of the space, over these axes.
  Position PositionOver(AxisSet axes) const;
  // The position's digits in another shape.
  std::vector<Affine> Digits(const Position& position, const Shape& shape);

  NodeId Add(Node node);
  NodeId Constant(Scalar value, DType dtype);
  NodeId Index(const Affine& index);
  NodeId Apply(ScalarOp op, std::initializer_list<NodeId> operands);
  NodeId Cast(NodeId value, DType dtype);

  // `predicate`, which may be kNoNode for true, and also 0 <= index < size. Nothing if that can
  // never hold.
  std::optional<NodeId> Within(NodeId predicate, const Affine& index, int64_t size);

  // Gives up on this try. From then on the builder's results have the right types but no meaning.
  void Stop() { stopped_ = true; }
  bool stopped() const { return stopped_; }
  const std::optional<Split>& wanted_split() const { return wanted_split_; }

  // Drops unused nodes, and merges axes that every index steps through together.
  KernelForm Finish() &&;

 private:
  struct NodeContents {
    const KernelForm* form;
    size_t operator()(NodeId id) const;
    bool operator()(NodeId a, NodeId b) const;
  };

  // The quotient and the remainder.
  std::pair<Affine, Affine> Divide(const Affine& dividend, int64_t divisor);

  KernelForm form_;
  absl::flat_hash_set<NodeId, NodeContents, NodeContents> distinct_;
  bool stopped_ = false;
  std::optional<Split> wanted_split_;
};

}  // namespace frit::hlir
