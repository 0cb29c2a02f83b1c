#include "frit/backends/xpu/kernels.h"

#include <algorithm>

#include "frit/backends/xpu/ops.h"

namespace frit::xpu {
namespace {

class FindMaxKernel : public runtime::Kernel {
 public:
  FindMaxKernel(std::shared_ptr<Device> device, int64_t count)
      : device_(std::move(device)), count_(count) {}

  void Run(const runtime::Launch& launch) const override {
    device_->FindMax(reinterpret_cast<const float*>(launch.buffers[0]), count_,
                     reinterpret_cast<float*>(launch.buffers[1]));
  }

 private:
  std::shared_ptr<Device> device_;
  int64_t count_;
};

// Its buffers are the op's operands and results. Its scratch is the maxes that it has to find, and
// then the device's workspace.
template <typename Call>
class FusedKernel : public runtime::Kernel {
 public:
  FusedKernel(const Op& op, Call call, std::shared_ptr<Device> device, int host_threads)
      : call_(call),
        device_(std::move(device)),
        x_count_(op["x"].value().num_elements()),
        out_count_(op.result().num_elements()),
        first_result_(op.num_operands()) {
    const std::string weight = WeightName(op);
    call_.bits = op[weight].value().dtype() == DType::kI8 ? 8 : 16;
    call_.has_channel_maxes = op[weight + "_max"].value().num_elements() > 1;
    call_.activation = ActivationOf(op);
    call_.slope = static_cast<float>(op["slope"].real());
    workspace_bytes_ = device_->WorkspaceBytes(call_, host_threads);
    // Both schemas start with their tensors, in the order of `Operand`.
    int slot = 0;
    for (size_t index = 0; index < slots_.size(); ++index) {
      slots_[index] = op.arguments()[index].Is<Value>() ? slot++ : -1;
    }
  }

  int64_t scratch_bytes() const override { return kMaxesBytes + workspace_bytes_; }

  void Run(const runtime::Launch& launch) const override {
    const auto operand = [&](Operand which) {
      return slots_[which] < 0 ? nullptr : reinterpret_cast<float*>(launch.buffers[slots_[which]]);
    };
    auto* found = reinterpret_cast<float*>(launch.scratch);
    const auto max_of = [&](Operand tensor, Operand max, int64_t count) {
      if (operand(tensor) == nullptr || operand(max) != nullptr) return operand(max);
      device_->FindMax(operand(tensor), count, found);
      return found++;
    };
    Call call = call_;
    call.x = operand(kX);
    call.x_max = max_of(kX, kXMax, x_count_);
    call.weight = launch.buffers[slots_[kWeight]];
    call.weight_max = operand(kWeightMax);
    call.bias = operand(kBias);
    call.out = reinterpret_cast<float*>(launch.buffers[first_result_]);
    call.out_max = reinterpret_cast<float*>(launch.buffers[first_result_ + 1]);
    call.workspace = launch.scratch + kMaxesBytes;
    if constexpr (std::is_same_v<Call, FcCall>) {
      device_->Fc(call, launch.pool);
    } else {
      call.branch = operand(kBranch);
      call.branch_max = max_of(kBranch, kBranchMax, out_count_);
      device_->Conv2d(call, launch.pool);
    }
  }

 private:
  enum Operand : uint8_t { kX, kXMax, kWeight, kWeightMax, kBias, kBranch, kBranchMax };
  static constexpr int64_t kMaxesBytes = 256;

  Call call_;
  std::shared_ptr<Device> device_;
  int64_t x_count_;
  int64_t out_count_;
  int first_result_;
  int64_t workspace_bytes_;
  // -1 for an operand that is absent.
  std::array<int, kBranchMax + 1> slots_;
};

FcCall FcOf(const Op& op) {
  FcCall call;
  call.columns = op["w"].value().size(0);
  call.depth = op["w"].value().size(1);
  call.rows = op.result().num_elements() / call.columns;
  return call;
}

Conv2dCall Conv2dOf(const Op& op) {
  Conv2dCall call;
  std::ranges::copy(op["x"].value().shape(), call.x_shape.begin());
  std::ranges::copy(op.result().shape(), call.out_shape.begin());
  call.size = {op["filter"].value().size(2), op["filter"].value().size(3)};
  std::ranges::copy(op["stride"].ints(), call.stride.begin());
  std::ranges::copy(op["pad_before"].ints(), call.pad_before.begin());
  std::ranges::copy(op["dilation"].ints(), call.dilation.begin());
  call.groups = op["groups"].integer();
  return call;
}

}  // namespace

hlir::BuiltKernel BuildKernel(const Op& op, std::shared_ptr<Device> device, int host_threads) {
  hlir::BuiltKernel built{.reads = op.operands(), .writes = op.results()};
  if (op.def().name() == kFc) {
    built.kernel =
        std::make_shared<FusedKernel<FcCall>>(op, FcOf(op), std::move(device), host_threads);
  } else if (op.def().name() == kConv2dXpu) {
    built.kernel = std::make_shared<FusedKernel<Conv2dCall>>(op, Conv2dOf(op), std::move(device),
                                                             host_threads);
  } else {
    built.kernel = std::make_shared<FindMaxKernel>(std::move(device), op.operand(0).num_elements());
  }
  return built;
}

}  // namespace frit::xpu
