#include "frit/backends/cpu/libraries/test_case.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "absl/strings/strip.h"
#include "absl/strings/substitute.h"
#include "frit/backends/cpu/packed/convolution.h"
#include "frit/backends/cpu/packed/depthwise.h"
#include "frit/backends/cpu/packed/gemm.h"
#include "frit/backends/cpu/packed/winograd.h"
#include "frit/hlir/artifacts.h"
#include "frit/hlir/external_api_registry.h"
#include "frit/ir/core/specialize.h"
#include "frit/ir/reference/compare.h"
#include "frit/ir/reference/evaluate.h"
#include "frit/passes/pass.h"
#include "frit/passes/testing/testing.h"

namespace frit::cpu {

using hlir::BuiltKernel;
using Registry = hlir::ExternalApiRegistry;

Case::Case(std::string_view inputs, std::string_view call, std::string_view results)
    : text_(absl::Substitute("graph($0):\n  $2 = $1\n  return ($3)", inputs, call, results,
                             absl::StripSuffix(results, ", %unused"))),
      module_(passes::Parse(text_)),
      inputs_(SeededInputs(*module_)),
      op_(module_->body().first_op()) {
  const InsertionScope scope(op_);
  for (Value input : module_->body().inputs()) {
    if (input.name().starts_with("w"))
      input.ReplaceAllUsesWith(Constant(*module_, inputs_[input.index()]));
  }
}

Case::Case(const Case& symbolic, const Ints& values)
    : text_(absl::StrCat(symbolic.text_, "\nat ", ToString(values))),
      module_(Specialize(*symbolic.module_, values)),
      inputs_(SeededInputs(*module_)),
      op_(*module_->body().results()[0].producer()) {}

std::string Case::api() const { return Registry::Choose(op_, "cpu").value_or("none"); }

BuiltKernel Case::Bind(const std::string& api, int threads, hlir::Artifacts* artifacts) const {
  op_.set_api(api);
  return Registry::Bind(op_, {.pool = runtime::SharedThreadPool(threads), .artifacts = artifacts});
}

Tensors Case::ExpectRight(const BuiltKernel& built, int threads) const {
  std::vector<std::byte*> buffers;
  for (Value read : built.reads) {
    const Op* constant = read.producer();
    buffers.push_back((constant ? (*constant)["value"].tensor() : inputs_[read.index()]).data());
  }
  for (const Tensor& constant : built.constants) buffers.push_back(constant.data());
  Tensors results;
  for (Value write : built.writes) {
    buffers.push_back(results.emplace_back(Tensor::Full(write.type(), 12345)).data());
  }
  // An arena holds anything, and a kernel must stay inside its part of it.
  const int64_t bytes = built.kernel->scratch_bytes();
  const runtime::DeviceMemory scratch = runtime::HostDevice()->Allocate(bytes + 256);
  std::memset(scratch.get(), 0xFF, bytes + 256);
  built.kernel->Run({buffers.data(), scratch.get(), nullptr, 0, *runtime::HostDevice()->NewStream(),
                     *runtime::SharedThreadPool(threads)});
  EXPECT_EQ(std::count(scratch.get() + bytes, scratch.get() + bytes + 256, std::byte{0xFF}), 256);
  const Tensors expected = Evaluate(*module_, inputs_);
  for (size_t index = 0; index < expected.size(); ++index) {
    EXPECT_EQ(FindMismatch(results[index], expected[index], ToleranceFor(*module_)), std::nullopt)
        << text_ << "\non " << threads << " threads by " << op_.api();
  }
  return results;
}

void Case::ExpectRight(const std::string& api) const {
  for (int threads : {1, 3}) ExpectRight(Bind(api, threads), threads);
}

void Case::ExpectRightWhenPacked() const {
  const hlir::BuildOptions options{.pool = runtime::SharedThreadPool(2)};
  const bool is_convolution = op_.def().name().ends_with("conv2d");
  const int tile_size = is_convolution ? packed::WinogradTileSize(op_) : 0;
  const bool is_depthwise = is_convolution && packed::CanConvolveDepthwise(op_);
  if (is_depthwise) ExpectRight("depthwise_convolution");
  ExpectRight(is_convolution ? "packed_convolution" : "packed_gemm");
  if (tile_size != 0) ExpectRight("winograd_convolution");
  for (const auto* routines : {&packed::kAvx2Routines, &packed::kWideAvx2Routines}) {
    ExpectRight(is_convolution ? packed::BuildConvolution(op_, *routines, options)
                               : packed::BuildGemms(gemm::ProblemsOf(op_), *routines, options),
                2);
    if (is_depthwise) ExpectRight(packed::BuildDepthwise(op_, *routines, options), 2);
    if (tile_size == 0) continue;
    ExpectRight(packed::BuildWinograd(op_, tile_size, *routines, options), 2);
  }
}

void Case::ExpectOneCallFor(const std::string& api, const std::vector<Ints>& shapes) const {
  struct Recorder : hlir::Artifacts {
    Tensor Packed(const Tensor&, const hlir::Packing& packing,
                  absl::FunctionRef<Tensor()> pack) override {
      packings.push_back(packing);
      return pack();
    }
    std::vector<hlir::Packing> packings;
  };
  const size_t guards = module_->symbols().guards().size();
  op_.set_api(this->api());
  passes::GetPass("WinogradConvolution").run(*module_, {});
  ASSERT_EQ(op_.api(), api) << text_;
  // oneDNN alone limits the sizes, which `Specialize` then checks.
  if (!api.starts_with("onednn")) {
    EXPECT_EQ(module_->symbols().guards().size(), guards) << text_;
  }
  Recorder at_hints;
  Case(*this, module_->symbols().hints()).Bind(api, 1, &at_hints);
  for (const Ints& values : shapes) {
    const Case plain(*this, values);
    for (int threads : {1, 3}) {
      Recorder recorder;
      plain.ExpectRight(plain.Bind(api, threads, &recorder), threads);
      EXPECT_TRUE(recorder.packings == at_hints.packings) << plain.text_;
    }
  }
}

}  // namespace frit::cpu
