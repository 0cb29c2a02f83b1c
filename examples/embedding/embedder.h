#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "frit/compiler/model.h"

// The core of an embedding server. Any number of threads may call it at once, with sentences of any
// length. They share the weights and the code, and nothing is compiled.
class Embedder {
 public:
  // The model takes `input_ids` as i64[1,length], and may take `attention_mask` and
  // `token_type_ids` too. Its first output is the tokens' states, as f32[1,length,width].
  static absl::StatusOr<std::unique_ptr<Embedder>> Load(const std::string& path);

  // The mean of the tokens' states, scaled to a length of 1.
  absl::StatusOr<std::vector<float>> Embed(std::span<const int64_t> tokens);

 private:
  Embedder(frit::Model model, std::vector<std::string> input_names)
      : model_(std::move(model)), input_names_(std::move(input_names)) {}

  frit::Session TakeSession();
  void GiveBack(frit::Session session);

  frit::Model model_;
  std::vector<std::string> input_names_;
  // A session holds one request's working memory, so there are as many as have run at once.
  std::mutex mutex_;
  std::vector<frit::Session> idle_sessions_;
};
