#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "frit/passes/support.h"

namespace frit::passes {
namespace {

bool IsFill(const Op& op) { return op.def().name() == kFillConstant; }

bool IsCommutativePrimitive(const Op& op) {
  return op.Has(kCommutative) && !op.def().is_composite() && op.num_operands() >= 2;
}

// Of a weight it reads only samples, because the rest may still be on disk.
size_t HashOfData(const Tensor& tensor) {
  constexpr size_t kSample = 4096;
  const std::string_view bytes(tensor.data<char>(), tensor.num_bytes());
  if (bytes.size() <= 3 * kSample) return absl::HashOf(bytes);
  return absl::HashOf(bytes.substr(0, kSample), bytes.substr(bytes.size() / 2, kSample),
                      bytes.substr(bytes.size() - kSample));
}

size_t HashOfLiteral(const Argument& argument) {
  if (argument.Is<Scalar>()) return std::get<Scalar>(argument.hints()).bits();
  if (argument.Is<Ints>()) return absl::HashOf(std::get<Ints>(argument.hints()));
  if (argument.Is<Floats>()) return absl::HashOf(argument.floats());
  if (argument.Is<std::string>()) return absl::HashOf(argument.string());
  if (argument.Is<Strings>()) return absl::HashOf(argument.strings());
  return argument.Is<Tensor>() ? HashOfData(argument.tensor()) : 0;
}

struct OpHash {
  size_t operator()(const Op* op) const {
    size_t hash = absl::HashOf(&op->def(), op->result().dtype());
    for (const Size& size : op->result().sizes()) hash = absl::HashOf(hash, size.hint());
    if (IsFill(*op)) return absl::HashOf(hash, FillValueOf(op->result())->bits());
    // A sum, so that commutative operands may come in either order.
    for (int index = 0; index < op->num_operands(); ++index) {
      hash += absl::HashOf(op->operand(index), IsCommutativePrimitive(*op) ? 0 : index);
    }
    for (const Argument& argument : op->arguments()) {
      hash = absl::HashOf(hash, HashOfLiteral(argument));
    }
    return hash;
  }
};

bool AreSame(const Arguments& a, const Arguments& b) {
  return std::ranges::equal(a, b, [](const Argument& x, const Argument& y) { return Same(x, y); });
}

struct ComputeTheSame {
  bool operator()(const Op* a, const Op* b) const {
    if (&a->def() != &b->def() || a->api() != b->api()) return false;
    if (IsFill(*a)) {
      return Same(a->result().symbolic_type(), b->result().symbolic_type()) &&
             FillValueOf(a->result()) == FillValueOf(b->result());
    }
    if (AreSame(a->arguments(), b->arguments())) return true;
    if (!IsCommutativePrimitive(*a)) return false;
    Arguments swapped = b->arguments();
    std::swap(swapped[0], swapped[1]);
    return AreSame(a->arguments(), swapped);
  }
};

bool IsPure(const Op& op) {
  return op.def().is_implemented() && !op.Has(kHasEffects) && !op.Has(kRandom) &&
         op.blocks().empty() && !op.results().empty();
}

// Two outputs stay two values.
bool MergeInto(const Op& first, Op& duplicate) {
  const bool would_alias = std::ranges::any_of(duplicate.results(), [&](Value result) {
    return WouldAliasOutput(result, first.result(result.index()));
  });
  if (would_alias && duplicate.num_operands() == 0) return false;
  if (would_alias && duplicate.def().name() == kIdentity) return false;
  const InsertionScope scope(duplicate);
  Rewriter rewriter;
  Forward(duplicate, first.results(), rewriter);
  return true;
}

}  // namespace

bool MergeEqualOps(Module& module, const std::function<bool(const Op&)>& may_merge) {
  bool changed = false;
  for (const Block* block : module.body().AllBlocks()) {
    const std::vector<Op*> ops = block->ops();
    absl::flat_hash_set<const Op*, OpHash, ComputeTheSame> seen;
    // Growing would hash every op again.
    seen.reserve(ops.size());
    for (Op* op : ops) {
      if (op->IsUnused() || !IsPure(*op) || IsFused(*op) || !may_merge(*op)) continue;
      const auto [first, is_new] = seen.insert(op);
      if (!is_new) changed |= MergeInto(**first, *op);
    }
  }
  return changed;
}

}  // namespace frit::passes
