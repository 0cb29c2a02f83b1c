#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "frit/ir/core/scalar_op.h"
#include "frit/ir/core/schema.h"

namespace frit {

struct EvaluationState;
using Tensors = std::vector<Tensor>;
using Types = std::vector<TensorType>;

// Bits of `OpDef::traits`.
enum Trait : uint32_t {
  // Each result element depends on the operands' elements at that position, after broadcasting.
  kElementwise = 1 << 0,
  // The first two operands may be swapped.
  kCommutative = 1 << 1,
  // Has an `int? stream` parameter. Creating the op without one picks an unused stream.
  kRandom = 1 << 2,
  // Never removed, merged or reordered with another such op.
  kHasEffects = 1 << 3,
  // Loses accuracy in f16 and bf16.
  kPrefersF32 = 1 << 4,
  // Only selects, repeats or rearranges the elements of its one operand.
  kMovesElements = 1 << 5,
  // `matmul`, or an op that stands for one or more matmuls with what is fused into them.
  kMultipliesMatrices = 1 << 6,
  // `conv2d`, or an op that stands for one with what is fused into it.
  kConvolves = 1 << 7,
  // A gradient of `conv2d`.
  kIsConvolutionGradient = 1 << 8,
  // One of ATen's convolutions, of any rank, transposed or not.
  kIsConvolutionLayer = 1 << 9,
  // One of ATen's batch norms.
  kIsBatchNorm = 1 << 10,
  // `attention`, or one of the two released ops that it has replaced.
  kAttends = 1 << 11,
};

// How an op's results index its operands, which decides what it can fuse with.
enum class FusionKind : uint8_t {
  kElementwise,
  kBroadcast,
  kInjective,
  kReduction,
  // A reduction that reads each operand element many times: matmul, convolution and pooling.
  kContraction,
  // No generated kernel computes it.
  kOpaque,
};

// Everything that Frit knows about an op. A primitive has `infer` and `evaluate`. A composite has
// `decompose`, which gives both its types and its values. All three throw on bad arguments.
struct OpDef {
  Schema schema;
  uint32_t traits = 0;
  FusionKind fusion_kind = FusionKind::kOpaque;
  ScalarOp scalar_op = ScalarOp::kNone;
  int num_blocks = 0;
  // Raised when the op's meaning changes.
  int version = 0;

  std::function<Types(const Op&)> infer;
  // `operands` are in the order of `Op::operands()`.
  std::function<Tensors(const Op&, const Tensors& operands, EvaluationState&)> evaluate;
  // Builds the results from other ops, at the module's insertion point. It may depend on the
  // operands' types, but not on their producers.
  std::function<Values(const Op&)> decompose;
  // May stand in place of `infer`, whose plain integers pin a symbolic size.
  std::function<SymbolicTypes(const Op&)> infer_symbolic;
  // For an op whose results' shapes depend on data. It is called as the op is made, adds ops before
  // it that end in `ReadSize`, and sets arguments that show the sizes. It must do nothing if those
  // are set already.
  std::function<void(Op&)> read_sizes;

  const std::string& name() const { return schema.name(); }
  bool is_composite() const { return decompose != nullptr; }
  // False for an op that is known only by name.
  bool is_implemented() const { return is_composite() || evaluate != nullptr; }
};

// The op table. A symbol is a name without its overload, such as "aten.abs". Each `Register`
// function returns true, so that it can initialise a static in a target with `alwayslink`.
bool RegisterOp(OpDef def);
// Every overload of `canonical_symbol` is also found under `alias_symbol`.
bool RegisterOpAlias(std::string_view alias_symbol, std::string_view canonical_symbol);
// Programs may hold ops of this symbol, with written result types, though nothing computes them.
bool RegisterOpSymbol(std::string_view symbol);

// These accept a leading "torch.ops.". `FindOp` returns null, and `GetOp` throws, if there is none.
const OpDef* FindOp(std::string_view name);
const OpDef& GetOp(std::string_view name);
// The name with any alias resolved.
std::string CanonicalOpName(std::string_view name);
// Whether the name's symbol came from `RegisterOpSymbol` or from either side of an alias.
bool IsDeclaredByName(std::string_view name);
// Sorted by name, without aliases.
std::vector<const OpDef*> AllOps();

}  // namespace frit
