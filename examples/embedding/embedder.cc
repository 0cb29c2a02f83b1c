#include "embedder.h"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "absl/strings/str_cat.h"

namespace {

frit::Tensor InputFor(const std::string& name, std::span<const int64_t> tokens) {
  const frit::Tensor tensor({frit::DType::kI64, {1, std::ssize(tokens)}});
  if (name == "input_ids") {
    std::ranges::copy(tokens, tensor.data<int64_t>());
  } else {
    // Nothing is padded, so every token counts, and all are of the first segment.
    std::fill_n(tensor.data<int64_t>(), tokens.size(), name == "attention_mask" ? 1 : 0);
  }
  return tensor;
}

std::vector<float> Pooled(const frit::Tensor& states) {
  const int64_t width = states.shape()[2];
  std::vector<float> sums(width);
  for (int64_t token = 0; token < states.shape()[1]; ++token) {
    const float* state = states.data<float>() + token * width;
    for (int64_t index = 0; index < width; ++index) sums[index] += state[index];
  }
  float squares = 0;
  for (const float sum : sums) squares += sum * sum;
  const float length = std::max(std::sqrt(squares), 1e-12f);
  for (float& sum : sums) sum /= length;
  return sums;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Embedder>> Embedder::Load(const std::string& path) {
  // Each request runs on its caller's thread alone, which gives a busy server the most throughput.
  absl::StatusOr<frit::Model> model =
      frit::LoadCompiledModel(path, {.pool = frit::runtime::SharedThreadPool(1)});
  if (!model.ok()) return model.status();
  const absl::StatusOr<frit::ModelSignature> signature = model->Signature();
  if (!signature.ok()) return signature.status();
  if (signature->outputs.empty() || signature->outputs[0].type.dtype != frit::DType::kF32 ||
      signature->outputs[0].type.rank() != 3) {
    return absl::InvalidArgumentError(path + ": the first output must be f32[1,length,width]");
  }
  absl::StatusOr<std::vector<std::string>> names = model->InputNames();
  if (!names.ok()) return names.status();
  for (const std::string& name : *names) {
    if (name == "input_ids" || name == "attention_mask" || name == "token_type_ids") continue;
    return absl::InvalidArgumentError(absl::StrCat(path, ": the input '", name, "' is unknown"));
  }
  return std::unique_ptr<Embedder>(new Embedder(*std::move(model), *std::move(names)));
}

absl::StatusOr<std::vector<float>> Embedder::Embed(std::span<const int64_t> tokens) {
  if (tokens.empty()) return absl::InvalidArgumentError("the sentence has no tokens");
  std::vector<frit::Tensor> inputs;
  inputs.reserve(input_names_.size());
  for (const std::string& name : input_names_) inputs.push_back(InputFor(name, tokens));

  // This refuses a length that the file does not serve, and otherwise gives the outputs' types.
  const auto executable = model_.Bind(inputs);
  if (!executable.ok()) return executable.status();
  const absl::StatusOr<std::vector<frit::Tensor>> outputs = (*executable)->AllocateOutputs();
  if (!outputs.ok()) return outputs.status();

  frit::Session session = TakeSession();
  const absl::Status status = session.Run(inputs, *outputs);
  GiveBack(std::move(session));
  if (!status.ok()) return status;
  return Pooled(outputs->front());
}

frit::Session Embedder::TakeSession() {
  const std::lock_guard lock(mutex_);
  if (idle_sessions_.empty()) return frit::Session(model_);
  frit::Session session = std::move(idle_sessions_.back());
  idle_sessions_.pop_back();
  return session;
}

void Embedder::GiveBack(frit::Session session) {
  const std::lock_guard lock(mutex_);
  idle_sessions_.push_back(std::move(session));
}
