#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include <type_traits>
#include "absl/container/inlined_vector.h"
#include "frit/ir/core/scalar_op.h"
#include "frit/ir/sizes/size.h"
#include "frit/ir/tensor/scalar.h"
#include "frit/ir/tensor/shape.h"

// The target-independent form of a fusion group: an iteration space, scalar expressions over it,
// and stores. A backend chooses the loops, the vectors and the threads.
//
// `Number` is the type of the extents and the strides. A backend sees plain integers, under the
// names at the end of this file.
namespace frit::hlir {

// A position in `KernelForm::nodes`.
using NodeId = int;
inline constexpr NodeId kNoNode = -1;

// Bit i stands for axis i.
using AxisSet = uint64_t;
constexpr AxisSet AxisBit(int axis) { return axis < 0 ? 0 : AxisSet{1} << axis; }

template <typename Number>
struct AxisOver {
  // At least 2, unless it is symbolic.
  Number extent;
  bool is_reduction;
};

// constant + the sum of factor * axis + the sum of factor * node.
template <typename Number>
struct AffineOver {
  // Sorted by their first member, and with no zero factor.
  using Terms = absl::InlinedVector<std::pair<int, Number>, 4>;

  Number constant = 0;
  Terms axes;
  // Each of these is a kCheckedIndex.
  Terms nodes;

  Number FactorOf(int axis) const;
  AffineOver operator+(const AffineOver& other) const;
  AffineOver operator+(Number addend) const;
  AffineOver operator*(Number factor) const;
  // Records no guard.
  bool operator==(const AffineOver& other) const;
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const AffineOver& affine) {
    for (const Terms* terms : {&affine.axes, &affine.nodes}) {
      for (const auto& [variable, factor] : *terms) {
        hash = Hash::combine(std::move(hash), variable, Size(factor).hint());
      }
    }
    return Hash::combine(std::move(hash), Size(affine.constant).hint(), affine.axes.size());
  }
};

// One scalar at each point of the space. Only loads and casts are f16 or bf16, and those cast to
// and from f32 alone.
template <typename Number>
struct NodeOver {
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
  AffineOver<Number> index;
  int buffer = -1;
  NodeId predicate = kNoNode;
  Number limit = 0;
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
template <typename Number>
struct StoreOver {
  int buffer = -1;
  AffineOver<Number> index;
  NodeId value = kNoNode;
  int check = -1;
};

template <typename Number>
struct FormOver {
  using Affine = AffineOver<Number>;
  using Node = NodeOver<Number>;
  using Store = StoreOver<Number>;

  // In the row-major order of the result, or of a reduction's operand.
  std::vector<AxisOver<Number>> axes;
  // The buffers that the kernel reads, and then those that it writes.
  std::vector<std::conditional_t<std::is_same_v<Number, Size>, SymbolicType, TensorType>> buffers;
  int num_reads = 0;
  // Each node comes after its dependencies, and is needed by some store.
  std::vector<Node> nodes;
  std::vector<Store> stores;
  // The one reduction is a matmul, a convolution or a pooling.
  bool is_contraction = false;

  AxisSet reduction_axes() const;
  AxisSet parallel_axes() const;
  // The number of points that these axes span.
  Number Extent(AxisSet set) const;
  AxisSet VariesAlong(const Affine& index) const;
  // A full store writes an element at every point of the reduction axes. Any other store writes one
  // for each point of the parallel axes.
  bool IsFull(const Store& store) const;
  // The least and the greatest value, ignoring predicates.
  std::pair<Number, Number> Range(const Affine& index) const;
  // Whether a loop counter or an offset may pass 2^31, even as an intermediate result.
  bool Needs64BitIndices() const;

  // Adds the node, and derives its `varies_along` and `depth`.
  NodeId Append(Node node);
};

using Axis = AxisOver<int64_t>;
using Affine = AffineOver<int64_t>;
using Node = NodeOver<int64_t>;
using Store = StoreOver<int64_t>;
using KernelForm = FormOver<int64_t>;

// Roughly the instructions that one evaluation of the node takes, apart from its dependencies.
int CostOf(const Node& node);

// The text is equal for equal kernels, and holds no names from the model.
std::string ToString(const KernelForm& form);

}  // namespace frit::hlir
