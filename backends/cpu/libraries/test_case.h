#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "frit/backends/cpu/packed/routines.h"
#include "frit/hlir/backend.h"
#include "gtest/gtest.h"

namespace frit::cpu {
namespace packed {
// AVX-512's tiles and panels in AVX2's instructions.
extern const Routines kWideAvx2Routines;
}  // namespace packed

// One op over seeded inputs, to hold library calls to the interpreter. An input whose name starts
// with `w` becomes a constant. A last result named %unused is not returned.
class Case {
 public:
  Case(std::string_view inputs, std::string_view call, std::string_view results = "%r");

  Op& op() const { return op_; }
  const Tensors& inputs() const { return inputs_; }
  float* elements(int input) const { return inputs_[input].data<float>(); }
  // The API that the CPU chooses, or "none".
  std::string api() const;

  hlir::BuiltKernel Bind(const std::string& api, int threads,
                         hlir::Artifacts* artifacts = hlir::NoArtifacts()) const;

  // Returns the results.
  Tensors ExpectRight(const hlir::BuiltKernel& built, int threads) const;
  // On one thread and on several.
  void ExpectRight(const std::string& api) const;
  // With this machine's routines, AVX2's, and those that have AVX-512's sizes.
  void ExpectRightWhenPacked() const;

  // For symbolic sizes: the CPU chooses `api` with no new guard, and that call is right, and packs
  // its weights in one way, at each of these lists of the symbols' values.
  void ExpectOneCallFor(const std::string& api, const std::vector<Ints>& shapes) const;

 private:
  Case(const Case& symbolic, const Ints& values);

  std::string text_;
  std::unique_ptr<Module> module_;
  Tensors inputs_;
  Op& op_;
};

// A case's inputs and call.
using Text = std::pair<const char*, const char*>;

inline constexpr Text kWinogradCase = {
    "%x: f32[2,13,18,32], %w: f32[70,32,3,3], %b: f32[70], %s: f32[2,13,17,70]",
    "fused_conv2d(x=%x, weight=%w, bias=%b, residual=%s, pad_before=[1,0], pad_after=[1,1], "
    "channels_last=True, activation='relu')"};

}  // namespace frit::cpu
