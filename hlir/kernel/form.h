#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "frit/ir/core/scalar_op.h"
#include "frit/ir/tensor/scalar.h"
#include "frit/ir/tensor/shape.h"

// The target-independent form of a fusion group: an iteration space, scalar expressions over it,
// and stores. A backend chooses the loops, the vectors and the threads.
namespace frit::hlir {

// A position in `KernelForm::nodes`.
using NodeId = int;
inline constexpr NodeId kNoNode = -1;

// Bit i stands for axis i.
using AxisSet = uint64_t;
constexpr AxisSet AxisBit(int axis) { return axis < 0 ? 0 : AxisSet{1} << axis; }

struct Axis {
  // At least 2.
  int64_t extent;
  bool is_reduction;
};

// constant + the sum of factor * axis + the sum of factor * node.
struct Affine {
  // Sorted by their first member, and with no zero factor.
  using Terms = absl::InlinedVector<std::pair<int, int64_t>, 4>;

  int64_t constant = 0;
  Terms axes;
  // Each of these is a kCheckedIndex.
  Terms nodes;

  int64_t FactorOf(int axis) const;
  Affine operator+(const Affine& other) const;
  Affine operator+(int64_t addend) const;
  Affine operator*(int64_t factor) const;

  bool operator==(const Affine&) const = default;
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const Affine& affine) {
    return Hash::combine(std::move(hash), affine.constant, affine.axes, affine.nodes);
  }
};

// One scalar at each point of the space. Only loads and casts are f16 or bf16, and those cast to
// and from f32 alone.
struct Node {
  enum Kind : uint8_t {
    kConstant,
    // The value of `index`: i32 where that holds it, else i64.
    kIndex,
    // Element `index` of `buffer`. Where `predicate` is false it is zero, and reads nothing.
    kLoad,
    // `op` of the operands, as the primitive defines it.
    kApply,
    // The operand, combined by `op` over all the reduction axes.
    kReduce,
    // The i64 operand if it is in [0, limit). Otherwise the value is zero, and `check` fails if
    // `predicate` holds.
    kCheckedIndex,
    // The context's random counter, as an i64.
    kRandomCounter,
  };

  Kind kind;
  DType dtype;
  ScalarOp op = ScalarOp::kNone;
  absl::InlinedVector<NodeId, 3> operands;
  Scalar constant;
  Affine index;
  int buffer = -1;
  NodeId predicate = kNoNode;
  int64_t limit = 0;
  int check = -1;

  // `Append` derives these two from the other fields. A kReduce varies along every parallel axis.
  AxisSet varies_along = 0;
  // How many reductions, one after another, must finish before the value is known.
  int depth = 0;

  // The operands, the predicate and the index's nodes.
  absl::InlinedVector<NodeId, 4> Dependencies() const;
};

// Writes `value` to element `index` of `buffer`; or, with no buffer, fails `check` where the
// value is false. The index reaches each element once: it varies along every parallel axis, and
// along all of the reduction axes or none.
struct Store {
  int buffer = -1;
  Affine index;
  NodeId value = kNoNode;
  int check = -1;
};

struct KernelForm {
  // In the row-major order of the result, or of a reduction's operand.
  std::vector<Axis> axes;
  // The buffers that the kernel reads, and then those that it writes.
  std::vector<TensorType> buffers;
  int num_reads = 0;
  // Each node comes after its dependencies, and is needed by some store.
  std::vector<Node> nodes;
  std::vector<Store> stores;
  // The one reduction is a matmul, a convolution or a pooling.
  bool is_contraction = false;

  AxisSet reduction_axes() const;
  AxisSet parallel_axes() const;
  // The number of points that these axes span.
  int64_t Extent(AxisSet set) const;
  AxisSet VariesAlong(const Affine& index) const;
  // A full store writes an element at every point of the reduction axes. Any other store writes one
  // for each point of the parallel axes.
  bool IsFull(const Store& store) const;
  // The least and the greatest value, ignoring predicates.
  std::pair<int64_t, int64_t> Range(const Affine& index) const;
  // Whether a loop counter or an offset can pass 2^31, even as an intermediate result.
  bool Needs64BitIndices() const;

  // Adds the node, and derives its `varies_along` and `depth`.
  NodeId Append(Node node);
};

// Roughly the instructions that one evaluation of the node takes, apart from its dependencies.
int CostOf(const Node& node);

// The text is equal for equal kernels, and holds no names from the model.
std::string ToString(const KernelForm& form);

}  // namespace frit::hlir
