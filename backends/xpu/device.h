#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "frit/runtime/thread_pool.h"

// All that the xpu backend asks of a device. docs/xpu.md gives the arithmetic.
namespace frit::xpu {

enum class Activation : uint8_t {
  kLinear,
  kRelu,
  kRelu6,
  kSigmoid,
  kTanh,
  kGelu,
  kLeakyRelu,
  kHardSwish,
  kHardSigmoid,
  kSwish,
};

// What the two fused ops share. Pointers are to device memory, and tensors are dense.
struct FusedCall {
  // 16 or 8.
  int bits = 16;
  const float* x = nullptr;
  const float* x_max = nullptr;
  // Integers of `bits` bits, with the output channels on the first axis.
  const std::byte* weight = nullptr;
  // One for each output channel if `has_channel_maxes`, and else one.
  const float* weight_max = nullptr;
  bool has_channel_maxes = false;
  // Null, or one for each output channel.
  const float* bias = nullptr;
  Activation activation = Activation::kLinear;
  // Of kLeakyRelu.
  float slope = 0;
  float* out = nullptr;
  float* out_max = nullptr;
  // As many bytes as `WorkspaceBytes` asks for.
  std::byte* workspace = nullptr;
};

// x is [rows, depth], the weight [columns, depth] and the result [rows, columns].
struct FcCall : FusedCall {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
};

// NCHW. The weight is [out channels, in channels / groups, height, width].
struct Conv2dCall : FusedCall {
  std::array<int64_t, 4> x_shape = {};
  std::array<int64_t, 4> out_shape = {};
  // Each is {height, width}.
  std::array<int64_t, 2> size = {1, 1};
  std::array<int64_t, 2> stride = {1, 1};
  std::array<int64_t, 2> pad_before = {0, 0};
  std::array<int64_t, 2> dilation = {1, 1};
  int64_t groups = 1;
  // Both null, or a tensor of the result's shape and its max.
  const float* branch = nullptr;
  const float* branch_max = nullptr;
};

// Each call is complete when it returns, and throws on failure. Several threads may call at once.
// `host` is there for a device that has a use for the host's threads.
class Device {
 public:
  virtual ~Device() = default;

  // Aligned to 256 bytes.
  virtual std::shared_ptr<std::byte> Allocate(int64_t bytes) = 0;
  enum Direction : uint8_t { kToDevice, kToHost, kWithinDevice };
  virtual void Copy(Direction direction, std::byte* to, const std::byte* from, int64_t bytes) = 0;

  // The largest absolute value, or NaN if there is one.
  virtual void FindMax(const float* x, int64_t count, float* max) = 0;
  virtual void Fc(const FcCall& call, runtime::ThreadPool& host) = 0;
  virtual void Conv2d(const Conv2dCall& call, runtime::ThreadPool& host) = 0;

  // The pointers in `call` are all null.
  virtual int64_t WorkspaceBytes(const FcCall& call, int host_threads) const = 0;
  virtual int64_t WorkspaceBytes(const Conv2dCall& call, int host_threads) const = 0;

  // Running totals, which `frit bench` prints for one run.
  virtual std::map<std::string, int64_t> Counters() const { return {}; }
};

// Adds a target that runs on `device`. Returns true, so that it can initialise a static in a target
// with `alwayslink`.
bool RegisterTarget(const std::string& key, std::shared_ptr<Device> device);

}  // namespace frit::xpu
