#include "frit/training/data_parallel.h"

#include <algorithm>

#include "absl/crc/crc32c.h"
#include "frit/frontend/collectives/collectives.h"
#include "frit/frontend/ops/support.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/views.h"
#include "frit/passes/program/linked_backend.h"
#include "frit/passes/support.h"

namespace frit::training {
namespace {

// Small enough that its square, summed over all ranks, fits in 63 bits.
int64_t Fingerprint(const Module& module, const Values& trained, bool is_sharded) {
  std::string text = absl::StrCat(is_sharded, module.output_names().size());
  for (const Value parameter : trained)
    absl::StrAppend(&text, NamesOf(*parameter.producer())[0], parameter);
  return static_cast<uint32_t>(absl::ComputeCrc32c(text)) >> 16;
}

bool Precedes(const Op& first, const Op& second) {
  const Op* op = &first;
  while (op != nullptr && op != &second) op = op->next();
  return op != nullptr;
}

}  // namespace

DataParallel::DataParallel(Module& module, const TrainingOptions& options, const Values& trained,
                           const Target& target)
    : module_(module),
      rank_(options.rank),
      is_sharded_(options.shard_optimizer && rank_.count > 1) {
  Require(rank_.number >= 0 && rank_.number < rank_.count, "there is no rank ", rank_.number,
          " of ", rank_.count);
  if (rank_.count == 1) return;
  for (Op* op : module.body().AllOps()) {
    if (op->Has(kRandom))
      op->SetArgument("stream", (*op)["stream"].integer() + (int64_t{rank_.number} << 32));
  }
  Values computed = module.body().results();
  for (const Op* op : module.body().ops()) {
    if (op->Is(kAssign)) computed.push_back(op->operand(1));
  }
  const int64_t own = Fingerprint(module, trained, is_sharded_);
  const Value word = Call(module, frontend::kRunFailure, {computed});
  // On the host a failure stops the run, but a device must be able to tell the others of one.
  const hlir::Backend* backend = passes::LinkedBackend(target);
  if (backend != nullptr && !backend->device()->uses_host_memory() &&
      !passes::ChooseExternalApi(*word.producer(), {.target = target})) {
    Unsupported("target '", target.key, "' cannot train on several ranks");
  }
  const Value failure = Cast(word, DType::kI64);
  const Value votes = Collective(
      frontend::kAllReduce,
      Concat({Reshape(failure, {1}), aten::IntsConstant(module, {2}, {own, own * own})}, 0));
  const auto sum = [&](int64_t index) { return SliceAxis(votes, 0, index, 1); };
  // Every rank must find the same fault, so a failure hides the second.
  Assert(Equal(sum(0), 0), std::string(kAnotherRankFailed));
  Assert(NotEqual(sum(0), 0) | Equal(sum(1) * sum(1), sum(2) * rank_.count),
         "the ranks train different parameters, or meet them in different orders");
  latest_ = module.body().return_op().previous();
}

Value DataParallel::Collective(std::string_view name, Value x) const {
  return Call(module_, name, {x, rank_.count});
}

void DataParallel::ShareResults(const Values& trained) {
  if (rank_.count == 1) return;
  Values outputs = module_.body().results();
  for (Value& output : outputs) {
    if (!IsFloat(output.dtype()) || !output.is_static() || output.num_elements() != 1) continue;
    Value sum;
    {
      const InsertionScope early(*latest_->next(), {});
      sum = Collective(frontend::kAllReduce, Cast(output, DType::kF64));
      latest_ = sum.producer();
    }
    output = Cast(sum / rank_.count, output.dtype());
  }
  module_.SetOutputs(outputs, module_.output_names());
  // As with DistributedDataParallel, so that each rank evaluates the model that the checkpoint has.
  std::vector<std::pair<Value, Value>> buffers;
  for (Op* op : module_.body().ops()) {
    if (!op->Is(kAssign) || op->operand(0) == op->operand(1)) continue;
    const bool is_trained = std::ranges::count(trained, op->operand(0)) > 0;
    if (!is_trained && !IsFloat(op->operand(0).dtype())) continue;
    const InsertionScope early(*latest_->next(), op->location());
    buffers.emplace_back(op->operand(0), Collective(frontend::kBroadcast, op->operand(1)));
    latest_ = buffers.back().second.producer();
    op->Erase();
  }
  for (const auto& [buffer, value] : buffers) Assign(buffer, value);
}

Value DataParallel::InRows(Value whole) const {
  const Size length = CeilDiv(whole.numel(), rank_.count);
  return Reshape(aten::PadOrCrop(aten::Flatten(whole), {0}, {rank_.count * length - whole.numel()}),
                 {rank_.count, length});
}

Value DataParallel::Exchanged(Value gradient) {
  if (rank_.count == 1) return gradient;
  if (Op* producer = gradient.producer(); producer != nullptr && Precedes(*latest_, *producer))
    latest_ = producer;
  const InsertionScope early(*latest_->next(), {});
  gradient = aten::Widen(gradient);
  const Value sum = is_sharded_ ? Collective(frontend::kReduceScatter, InRows(gradient))
                                : Collective(frontend::kAllReduce, gradient);
  latest_ = sum.producer();
  return sum;
}

Value DataParallel::ShardOf(Value whole) const {
  return is_sharded_ ? aten::Flatten(SliceAxis(InRows(whole), 0, rank_.number, 1)) : whole;
}

Value DataParallel::SumOverShards(Value x) const {
  return is_sharded_ ? Collective(frontend::kAllReduce, x) : x;
}

Value DataParallel::Gathered(Value shard) const {
  return is_sharded_ ? Collective(frontend::kAllGather, shard) : shard;
}

Value FromRows(Value rows, const Sizes& shape) {
  return Reshape(SliceAxis(aten::Flatten(rows), 0, 0, NumElements(shape)), shape);
}

}  // namespace frit::training
