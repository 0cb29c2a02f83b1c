#include "frit/training/chunked_loss.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "frit/frontend/autodiff/rules.h"
#include "frit/frontend/barrier.h"
#include "frit/frontend/ops/support.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/views.h"
#include "frit/passes/program/linked_backend.h"
#include "frit/passes/sizes.h"
#include "frit/passes/support.h"
#include "frit/training/editing.h"

namespace frit::training {
namespace {

// Each chunk reads the weight again and adds to its gradient, which this many rows repay.
constexpr int64_t kRowsOnHost = 512;
constexpr int64_t kRowsOnDevice = 8192;
constexpr int64_t kSmallLogits = 8 << 20;
// The chunks are unrolled.
constexpr int64_t kMostChunks = 64;

bool IsClassLoss(const Op& op) {
  return (op.Is("aten.cross_entropy_loss.default") || op.Is("aten.nll_loss.default") ||
          op.Is("aten.nll_loss_nd.default")) &&
         op.operand(0).rank() >= 2 && op.operand(0).dim(1).is_static() &&
         !op.operand(0).is_empty() && !IsFloat(op["target"].value().dtype()) &&
         op["ignore_index"].size().is_static();
}

// The ops from a linear layer to a loss, which treat each row by itself.
struct Chain {
  struct Link {
    Op* op;
    // Of the operand that has the logits, and of the classes in the result.
    int operand;
    int64_t axis;
  };
  // In order, with the matmul first.
  std::vector<Link> links;
};

bool IsSameForEachRow(Value x, int64_t rank, int64_t axis) {
  return Same(x.numel(), 1) || (axis + 1 == rank && x.rank() > 0 && Same(x.numel(), x.dim(-1)));
}

// Follows `axis` to the operand. Nothing if the op mixes rows.
std::optional<Chain::Link> LinkOf(Op& op, int64_t& axis) {
  const Value result = op.result();
  const Value first = op.num_operands() > 0 ? op.operand(0) : Value();
  Chain::Link link{&op, 0, axis};
  const bool is_last = axis + 1 == result.rank();
  bool fits = false;
  if (op.Is(kMatmul)) {
    fits = is_last && op.operand(1).rank() == 2 && !MatmulOf(op).transpose_x && !first.is_empty();
  } else if (op.Is(kReshape)) {
    fits = is_last && first.rank() > 0 && Same(first.dim(-1), result.dim(-1));
    axis = first.rank() - 1;
  } else if (op.Is(kTranspose)) {
    fits = true;
    axis = op["axes"].ints()[axis];
  } else if (op.Is(kSlice)) {
    fits = Same(first.dim(axis), result.dim(axis)) && op["steps"].ints()[axis] == 1;
  } else if (op.Is("log_softmax")) {
    fits = op["axes"].ints() == Ints{axis};
  } else if (op.Has(kElementwise) && !op.Has(kRandom) && op.results().size() == 1) {
    const Values operands = op.operands();
    const auto varies = [&](Value x) { return !IsSameForEachRow(x, result.rank(), axis); };
    link.operand = static_cast<int>(std::ranges::find_if(operands, varies) - operands.begin());
    fits = std::ranges::count_if(operands, varies) == 1 &&
           Same(operands[link.operand].sizes(), result.sizes());
  }
  return fits ? std::optional(link) : std::nullopt;
}

std::optional<Chain> ChainTo(Op& loss) {
  Chain chain;
  Chain::Link reader{&loss, 0, 1};
  for (int64_t axis = 1; !reader.op->Is(kMatmul);) {
    const Value logits = reader.op->operand(reader.operand);
    Op* op = logits.producer();
    if (op == nullptr || logits.num_uses() > 1) return std::nullopt;
    if (op->def().is_composite() && !op->Has(kElementwise) && !frontend::HasOwnGradient(*op) &&
        op->blocks().empty()) {
      DecomposeInPlace(*op);
      continue;
    }
    const std::optional<Chain::Link> link = LinkOf(*op, axis);
    if (!link) return std::nullopt;
    chain.links.insert(chain.links.begin(), reader = *link);
  }
  return chain;
}

// Whether zeros surely give a finite result and gradient, as they do not in a root or a logarithm.
bool TakesZeros(const Op& op) {
  if (op.Is("log_softmax")) return true;
  if (op.def().is_composite()) {
    const std::unique_ptr<Module> expanded = Expand(op);
    return std::ranges::all_of(expanded->body().ops(),
                               [](const Op* part) { return TakesZeros(*part); });
  }
  return !op.Has(kElementwise) || op.Is(kIdentity) || op.Is(kCast) || op.Is(kAdd) ||
         op.Is(kMultiply) || op.Is("tanh");
}

// 1 if the logits are small. With symbols, a guard asks for more chunks once they grow too long.
int64_t CountChunks(const Op& loss, const Target& target) {
  const hlir::Backend* backend = passes::LinkedBackend(target);
  const bool is_on_host = backend == nullptr || backend->device()->uses_host_memory();
  const int64_t classes = loss.operand(0).size(1);
  const int64_t most = std::max(kSmallLogits / classes, kRowsOnHost) *
                       (is_on_host ? 1 : kRowsOnDevice / kRowsOnHost);
  const Size rows = loss["target"].value().numel();
  const int64_t count = std::min(CeilDiv(rows.hint(), most), kMostChunks);
  if (rows.is_static()) return count;
  const auto rounded = static_cast<int64_t>(std::bit_ceil<uint64_t>(count));
  if (rounded < kMostChunks) Require(rows <= 2 * rounded * most, "too few chunks");
  return rounded;
}

// A loss, rewritten to read a matrix with a row for each target.
class Head {
 public:
  // `varied` has the values that need gradients.
  Head(Op& loss, const Chain& chain, int64_t chunks, const absl::flat_hash_set<Value>& varied)
      : chunks_(chunks), loss_(&loss) {
    const InsertionScope scope(loss);
    Value x = chain.links[0].op->operand(0);
    const Size depth = x.dim(-1);
    for (const auto& [op, operand, axis] : chain.links) {
      Sizes sizes = op->result().sizes();
      sizes[axis] = depth;
      if (op->Is(kReshape)) x = Reshape(x, sizes);
      if (op->Is(kTranspose)) x = Transpose(x, (*op)["axes"].ints());
      if (op->Is(kSlice)) x = Slice(x, (*op)["starts"].sizes(), sizes, (*op)["steps"].ints());
      if (op->Is(kReshape) || op->Is(kTranspose) || op->Is(kSlice)) continue;
      Step& step = steps_.emplace_back(op, operand, op->operands());
      for (int index = 0; index < op->num_operands(); ++index) {
        Value& shared = step.operands[index];
        if (index == operand) continue;
        const bool is_varied = varied.contains(shared) && IsFloat(shared.dtype());
        if (!op->Is(kMatmul) && shared.rank() > 0) shared = aten::Flatten(shared);
        if (is_varied) shared = shared_.emplace_back(Identity(shared));
      }
    }
    const Value targets = Cast(aten::Flatten(loss["target"].value()), DType::kI64);
    rows_ = targets.dim(0);
    length_ = CeilDiv(rows_, chunks);
    const int64_t ignored = loss["ignore_index"].integer();
    x = Reshape(aten::MoveAxes(x, 1, x.rank() - 1), {rows_, depth});
    if (std::ranges::all_of(steps_, [](const Step& step) { return TakesZeros(*step.op); })) {
      // A kernel may skip rows of zeros, and a NaN still shows.
      x = Padded(x * Cast(Reshape(NotEqual(targets, ignored), {rows_, 1}), x.dtype()), 0);
    } else if (const Size spare = chunks * length_ - rows_; !Same(spare, 0)) {
      x = Concat({x, BroadcastTo(SliceAxis(x, 0, 0, 1), {spare, depth})}, 0);
    }
    x_ = Identity(x);
    targets_ = Padded(targets, ignored);
  }

  // Splits the loss into that of each row, which this returns, and its reduction.
  Value Begin() {
    const InsertionScope scope(*loss_);
    NamedArguments arguments = loss_->named_arguments();
    for (auto& [name, argument] : arguments) {
      if (name == "reduction") argument = 0;
    }
    Op& each = loss_->module().CreateByName(loss_->name(), std::move(arguments));
    losses_ = each.result();
    Value result = losses_;
    if (const int64_t reduction = (*loss_)["reduction"].integer(); reduction != 0) {
      result = aten::Sum(aten::Widen(losses_), Iota(losses_.rank()));
      if (reduction == 1) result = result / TotalWeight(result.dtype());
    }
    std::exchange(loss_, &each)->ReplaceWith({Cast(result, losses_.dtype())});
    return losses_;
  }

  // Adds the chunks at the insertion point, and returns the losses that they give. With a gradient
  // of those, it also adds to `outputs` and `seeds` what is left to differentiate.
  Value AddChunks(Value gradient, Values& outputs, Values& seeds) const {
    if (gradient) gradient = Padded(aten::Flatten(gradient), 0);
    Values losses;
    Values of_rows;
    Values of_shared(shared_.size());
    for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
      const auto own = [&](Value all) { return SliceAxis(all, 0, chunk * length_, length_); };
      Values sources = shared_;
      sources.push_back(own(x_));
      // Autodiff decomposes the loss, and the copy keeps track of what takes its place.
      losses.push_back(Identity(LossesOf(sources.back(), own(targets_))));
      Values done = {losses.back()};
      if (gradient) {
        const Values found = frontend::Differentiate({losses.back()}, {own(gradient)}, sources);
        done.push_back(of_rows.emplace_back(found.back() ? found.back()
                                                         : frontend::ZerosLike(sources.back())));
        for (size_t index = 0; index < shared_.size(); ++index) {
          if (!found[index]) continue;
          of_shared[index] = of_shared[index] ? of_shared[index] + found[index] : found[index];
          done.push_back(of_shared[index]);
        }
      }
      x_.module().Create(GetOp(frontend::kBarrier), {done});
    }
    for (size_t index = 0; gradient && index <= shared_.size(); ++index) {
      const bool is_x = index == shared_.size();
      if (!is_x && !of_shared[index]) continue;
      outputs.push_back(is_x ? x_ : shared_[index]);
      seeds.push_back(is_x ? Concat(of_rows, 0) : of_shared[index]);
    }
    return aten::Detached(Reshape(SliceAxis(Concat(losses, 0), 0, 0, rows_), losses_.sizes()));
  }

  Op& loss() const { return *loss_; }

 private:
  struct Step {
    const Op* op;
    int operand;
    Values operands;
  };

  Value Padded(Value x, Scalar value) const {
    Sizes after(x.rank(), 0);
    after[0] = chunks_ * length_ - rows_;
    return Same(after[0], 0) ? x : Pad(x, Sizes(x.rank(), 0), after, value);
  }

  Value TotalWeight(DType dtype) const {
    const Value counts = NotEqual(targets_, (*loss_)["ignore_index"].integer());
    const Value weight = (*loss_)["weight"].value();
    const Value each =
        weight ? Select(counts, Gather(weight, {Select(counts, targets_, 0)}, {0}), 0) : counts;
    return ReduceSum(Cast(each, dtype), {0});
  }

  Value LossesOf(Value x, Value targets) const {
    Module& module = x.module();
    for (const Step& step : steps_) {
      const InsertionScope scope(*x.producer()->next(), step.op->location());
      Values operands = step.operands;
      operands[step.operand] = x;
      x = step.op->Is("log_softmax") ? aten::LogSoftmax(x, {1})
                                     : passes::Recreate(*step.op, operands, module).result();
    }
    Values operands = loss_->operands();
    operands[0] = x;
    operands[1] = targets;
    return passes::Recreate(*loss_, operands, module).result();
  }

  int64_t chunks_;
  Op* loss_;
  std::vector<Step> steps_;
  // The weight, the bias and the like. These and `x_` are copies, at which autodiff stops.
  Values shared_;
  Value x_;
  Value targets_;
  Size rows_;
  Size length_;
  Value losses_;
};

// In order. It adds their results to `reached`.
std::vector<Op*> OpsThatDependOn(const Block& block, absl::flat_hash_set<Value>& reached) {
  std::vector<Op*> ops;
  for (Op* op : block.ops()) {
    if (std::ranges::none_of(op->operands(), [&](Value x) { return reached.contains(x); }))
      continue;
    reached.insert(op->results().begin(), op->results().end());
    ops.push_back(op);
  }
  return ops;
}

std::vector<Head> HeadsOf(Module& module, const Values& sources, const Target& target) {
  EraseUnusedOps(module);
  std::vector<Head> heads;
  for (Op* op : module.body().ops()) {
    if (op->is_erased() || !IsClassLoss(*op)) continue;
    const GuardCause cause = passes::Blame(*op);
    const int64_t chunks = CountChunks(*op, target);
    const std::optional<Chain> chain = chunks > 1 ? ChainTo(*op) : std::nullopt;
    if (!chain) continue;
    absl::flat_hash_set<Value> varied(sources.begin(), sources.end());
    OpsThatDependOn(module.body(), varied);
    heads.emplace_back(*op, *chain, chunks, varied);
  }
  return heads;
}

}  // namespace

void ChunkLosses(Module& module, const Target& target) {
  for (Head& head : HeadsOf(module, {}, target)) {
    const Value losses = head.Begin();
    const InsertionScope scope(head.loss());
    Values none;
    losses.ReplaceAllUsesWith(head.AddChunks({}, none, none));
  }
  EraseUnusedOps(module);
}

Values DifferentiateInChunks(Module& module, double scale, const Values& sources,
                             const Target& target) {
  Block& body = module.body();
  std::vector<Head> heads = HeadsOf(module, sources, target);
  const Value seed = Fill(module, body.results()[0].sizes(), scale, body.results()[0].dtype());
  Values outputs = {Value()};
  Values seeds = {seed};
  if (!heads.empty()) {
    Values losses;
    for (Head& head : heads) losses.push_back(head.Begin());
    const Values gradients = frontend::Differentiate({body.results()[0]}, {seed}, losses);
    absl::flat_hash_set<Value> from_losses(losses.begin(), losses.end());
    const std::vector<Op*> later = OpsThatDependOn(body, from_losses);
    const auto needs_a_loss = [&](Value gradient) { return from_losses.contains(gradient); };
    // Otherwise no chunk's gradient is known until all their losses are.
    if (std::ranges::none_of(gradients, needs_a_loss) &&
        std::ranges::none_of(later, IsClassLoss, [](const Op* op) -> const Op& { return *op; })) {
      for (size_t index = 0; index < heads.size(); ++index) {
        const InsertionScope scope(body, heads[index].loss().location());
        losses[index].ReplaceAllUsesWith(heads[index].AddChunks(gradients[index], outputs, seeds));
      }
      for (Op* op : later) op->MoveBefore(body.return_op());
      body.SetFirstBackwardOp(*body.FirstBackwardOp());
    }
  }
  outputs[0] = body.results()[0];
  return frontend::Differentiate(outputs, seeds, sources);
}

}  // namespace frit::training
