// A trainer's checkpoints, which are the same on any number of ranks.

#include <algorithm>

#include "frit/ir/error.h"
#include "frit/ir/process/fork.h"
#include "frit/training/settings.h"
#include "frit/training/together.h"
#include "frit/training/trainer.h"

namespace frit::training {
namespace {

// Version 2 may also hold settings, and version 3 more kinds of them.
constexpr int64_t kCheckpointVersion = 3;
constexpr char kVersionName[] = "optimizer/format_version";
constexpr char kRandomCounterName[] = "optimizer/random_counter";

Tensor Int(int64_t value) { return Tensor::Full({DType::kI64, {}}, value); }

// The shares are equal, so the last ones may end in zeros.
Tensor ShareOf(const Tensor& whole, const TensorType& share, int rank) {
  Tensor own = Tensor::Full(share, 0);
  const int64_t start = std::min(rank * own.num_bytes(), whole.num_bytes());
  std::copy_n(whole.data() + start, std::min(own.num_bytes(), whole.num_bytes() - start),
              own.data());
  return own;
}

}  // namespace

std::optional<TensorType> Trainer::WholeOf(const std::string& name) const {
  const size_t end_of_kind = name.find('/', kStatePrefix.size());
  if (!options_.shard_optimizer || options_.rank.count == 1 || !name.starts_with(kStatePrefix) ||
      end_of_kind == std::string::npos) {
    return std::nullopt;
  }
  return types_.at(name.substr(end_of_kind + 1));
}

NamedTensors Trainer::ReadState(bool with_optimizer) {
  Require(!is_torn_,
          "a step has lost the other ranks amid its updates, so the weights are not whole");
  OrThrow(Wait());
  NamedTensors tensors = fixed_;
  for (const auto& [first_name, names] : states_) {
    if (!with_optimizer && first_name.starts_with(kStatePrefix)) continue;
    const Tensor value = OrThrow(session_->GetParameter(first_name));
    for (const std::string& name : names) tensors[name] = value;
  }
  tensors[kVersionName] = Int(kCheckpointVersion);
  tensors[kRandomCounterName] = Int(static_cast<int64_t>(session_->random_counter()));
  return tensors;
}

absl::StatusOr<NamedTensors> Trainer::Checkpoint() {
  return Guard([&] {
    absl::StatusOr<NamedTensors> tensors = Guard([&] { return ReadState(); });
    if (options_.shard_optimizer) Agree(options_.rank, "takes a checkpoint", tensors.status());
    OrThrow(tensors.status());
    for (auto& [name, tensor] : *tensors) {
      const std::optional<TensorType> whole = WholeOf(name);
      if (!whole) continue;
      const Tensor shares = FromEachRank(options_.rank, tensor);
      tensor = Tensor(*whole, shares.data(), shares.storage());
    }
    return *std::move(tensors);
  });
}

absl::Status Trainer::Resume(const NamedTensors& checkpoint) {
  const DelayForks delay;
  return Guard([&] {
    const auto version = checkpoint.find(kVersionName);
    Require(version != checkpoint.end(), "this is no checkpoint: it holds no optimizer state");
    Require(version->second == Int(1) || version->second == Int(2) ||
                version->second == Int(kCheckpointVersion),
            "the checkpoint is of a later format than version ", kCheckpointVersion);
    const NamedTensors present = ReadState();
    constexpr std::string_view kAdvice =
        "; resume with the model and the optimizer options that wrote it";
    for (const auto& [name, tensor] : checkpoint) {
      Require(present.contains(name) || name.starts_with(kSettingsPrefix), "the checkpoint's '",
              name, "' has no use here", kAdvice);
    }
    for (const auto& [name, tensor] : present) {
      const auto stored = checkpoint.find(name);
      Require(stored != checkpoint.end(), "the checkpoint lacks '", name, "'", kAdvice);
      const TensorType type = WholeOf(name).value_or(tensor.type());
      Require(stored->second.type() == type, "the checkpoint's '", name, "' is ",
              stored->second.type(), ", not ", type);
      Require(!fixed_.contains(name) || stored->second == tensor, "'", name,
              "' is not trained, and differs from the checkpoint's; give the model the "
              "checkpoint's weights first");
    }
    for (const auto& [name, all_names] : states_) {
      const Tensor& stored = checkpoint.at(name);
      OrThrow(session_->SetParameter(
          name,
          WholeOf(name) ? ShareOf(stored, present.at(name).type(), options_.rank.number) : stored));
    }
    Seed(checkpoint.at(kRandomCounterName).Get(0).AsInt());
    steps_done_ = checkpoint.at(std::string(kRunCount)).Get(0).AsInt();
  });
}

NamedTensors WeightsOf(NamedTensors checkpoint) {
  std::erase_if(checkpoint,
                [](const auto& entry) { return entry.first.starts_with(kStatePrefix); });
  return checkpoint;
}

}  // namespace frit::training
