// Usage: greedy MODEL.fritx COUNT TOKEN...
// Prints the COUNT likeliest tokens that follow, from a decoder that frit.transformers has saved.

#include <algorithm>
#include <iostream>
#include <numeric>

#include "absl/strings/numbers.h"
#include "frit/compiler/model.h"

namespace {

using frit::DType;
using frit::Tensor;
using Tokens = std::vector<int64_t>;

// The inputs of the entry `step`. The cache follows them.
enum Input : uint8_t { kIds, kPositions, kMask, kPastLength, kLogitPositions, kFirstCache };

Tensor Row(const Tokens& numbers) {
  return Tensor::FromInts({DType::kI64, {1, std::ssize(numbers)}}, numbers);
}

absl::Status Generate(const std::string& path, int64_t count, Tokens tokens) {
  const absl::StatusOr<frit::Model> model = frit::LoadCompiledModel(path);
  if (!model.ok()) return model.status();
  if (model->entries() != std::vector<std::string>{"step"})
    return absl::InvalidArgumentError(path + " is not a decoder from frit.transformers");
  const absl::StatusOr<frit::ModelSignature> signature = model->Signature();
  if (!signature.ok()) return signature.status();

  const int64_t capacity = std::ssize(tokens) + count;
  std::vector<Tensor> inputs(kFirstCache);
  inputs[kMask] = Tensor::Full({DType::kI64, {1, capacity}}, 0);
  std::vector<Tensor> outputs(1);
  for (size_t index = kFirstCache; index < signature->inputs.size(); ++index) {
    const frit::SymbolicType& type = signature->inputs[index].type;
    inputs.push_back(
        Tensor::Full({type.dtype, {1, type.shape[1].hint(), capacity, type.shape[3].hint()}}, 0));
    // As its own output, the cache is written in place.
    outputs.push_back(inputs.back());
  }
  const int64_t vocabulary = signature->outputs[0].type.shape[2].hint();
  outputs[0] = Tensor({DType::kF32, {1, 1, vocabulary}});

  frit::Session session(*model);
  for (int64_t past = 0; count > 0; --count) {
    Tokens positions(tokens.size());
    std::iota(positions.begin(), positions.end(), past);
    inputs[kIds] = Row(tokens);
    inputs[kPositions] = Row(positions);
    inputs[kPastLength] = Tensor::Full({DType::kI64, {}}, past);
    inputs[kLogitPositions] = Tensor::Full({DType::kI64, {1}}, std::ssize(tokens) - 1);
    past += std::ssize(tokens);
    std::fill_n(inputs[kMask].data<int64_t>(), past, 1);
    if (const absl::Status status = session.Run(inputs, outputs); !status.ok()) return status;
    const float* logits = outputs[0].data<float>();
    tokens = {std::max_element(logits, logits + vocabulary) - logits};
    std::cout << tokens[0] << (count > 1 ? " " : "\n") << std::flush;
  }
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  Tokens numbers(std::max(argc - 2, 0));
  bool is_valid = argc >= 4;
  for (int index = 2; is_valid && index < argc; ++index) {
    is_valid = absl::SimpleAtoi(argv[index], &numbers[index - 2]) && numbers[index - 2] >= 0;
  }
  const absl::Status status =
      is_valid && numbers[0] <= 1 << 20
          ? Generate(argv[1], numbers[0], {numbers.begin() + 1, numbers.end()})
          : absl::InvalidArgumentError(
                "it takes a file, a count up to 2^20, and a prompt's tokens");
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
