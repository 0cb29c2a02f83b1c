#include "frit/backends/cpu/onednn/call.h"

#include <algorithm>
#include <map>

#include "frit/backends/cpu/constant_weights.h"
#include "frit/backends/cpu/onednn/library.h"
#include "frit/ir/error.h"
#include "frit/ir/tensor/elements.h"

namespace frit::cpu::onednn {
namespace {

using gemm::Activation;

// Two factors, a bias, two addends and the result.
constexpr int kMaxBuffers = 6;
constexpr int64_t kPageBytes = 4096;
// The arguments that a call's x, weight and out are, by its direction.
constexpr int kRoles[][3] = {{DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST},
                             {DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_SRC},
                             {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS}};

int64_t OffsetBytes(const Operand& operand) {
  return operand.offset * ByteWidth(operand.value.dtype());
}

Layout StoredWeight(const Call& call) {
  return StridedLayout(call.weight.value.dtype(), call.weight.shape, call.weight.strides);
}

void ClampKeepingNans(const TensorType& type, const Activation& activation, std::byte* data) {
  constexpr int64_t kChunk = 512;
  double chunk[kChunk];
  for (int64_t left = type.num_elements(); left > 0; left -= kChunk) {
    const int64_t count = std::min(left, kChunk);
    LoadElements(type.dtype, data, count, chunk);
    for (double& x : std::span(chunk, count)) x = std::clamp(x, activation.low, activation.high);
    StoreElements(chunk, count, type.dtype, data);
    data += count * ByteWidth(type.dtype);
  }
}

Descriptor DescribeFast(Call call, const Layout& weight, int threads) {
  call.may_be_slow = false;
  return Describe(call, weight, threads);
}

// Its buffers are x, the bias, the addends, the weight and the result.
class CallKernel : public runtime::Kernel {
 public:
  // The weight arrives in `given`, or if that is null in the layout that oneDNN picks.
  CallKernel(const Call& call, const Layout& given, int threads)
      : activation_(call.activation), out_type_(call.out.value.type()), threads_(threads) {
    // A matmul is fast on any BLAS layout, and a convolution only on its own.
    Descriptor descriptor =
        given && !call.convolution ? DescribeFast(call, given, threads) : nullptr;
    const bool converts_weight = given && !descriptor;
    if (!descriptor) descriptor = Describe(call, nullptr, threads);
    const auto [first, second, result] = kRoles[call.direction()];
    arguments_ = {first};
    if (call.bias.value) arguments_.push_back(DNNL_ARG_BIAS);
    for (int index = 0; index < std::ssize(call.addends); ++index) {
      arguments_.push_back(AddendArgument(call, index));
    }
    arguments_.insert(arguments_.end(), {second, result});
    primitive_.emplace(descriptor, arguments_, threads);
    scratch_bytes_ = primitive_->scratch_bytes();
    weight_layout_ = LayoutOf(descriptor, second);
    leaves_gaps_ = NumElements(call.out.shape) < out_type_.num_elements();

    const auto convert = [&](size_t buffer, const Operand& operand) {
      if (operand.stored_strides.empty()) return;
      AddConversion(buffer, StridedLayout(out_type_.dtype, operand.shape, operand.stored_strides),
                    descriptor);
    };
    convert(0, call.x);
    if (!call.addends.empty()) convert(arguments_.size() - 3, call.addends.back());
    if (call.direction() == Call::Convolution::kBackwardFilter) {
      convert(1, call.weight);
      AddConversion(2, StridedLayout(out_type_.dtype, call.out.shape, call.out.strides), descriptor,
                    OffsetBytes(call.out));
    } else {
      if (converts_weight)
        AddConversion(arguments_.size() - 2, given, descriptor, OffsetBytes(call.weight));
      convert(arguments_.size() - 1, call.out);
    }
    if (activation_.clamps()) {
      Call unclamped = call;
      unclamped.activation = {};
      unclamped_descriptor_ = Describe(unclamped, weight_layout_, threads);
      Require(unclamped_descriptor_ != nullptr, "oneDNN cannot run this without its activation");
      scratch_bytes_ =
          std::max(scratch_bytes_, BytesOf(LayoutOf(unclamped_descriptor_, DNNL_ARG_SCRATCHPAD)));
    }
  }

  const Layout& weight_layout() const { return weight_layout_; }
  int64_t scratch_bytes() const override { return converted_bytes_ + scratch_bytes_; }

  void Run(const runtime::Launch& launch) const override {
    std::byte* buffers[kMaxBuffers];
    const std::span addresses(buffers, std::copy_n(launch.buffers, arguments_.size(), buffers));
    std::byte* const scratch = launch.scratch + converted_bytes_;
    for (const auto& [buffer, start, offset, reorder] : conversions_) {
      addresses[buffer] = launch.scratch + offset;
      std::byte* const from_and_to[] = {launch.buffers[buffer] + start, addresses[buffer]};
      if (!IsResult(buffer)) reorder->Run(from_and_to, scratch, launch.pool);
    }
    const bool may_have_met_nan = primitive_->Run(addresses, scratch, launch.pool);
    if (may_have_met_nan && activation_.clamps()) {
      // oneDNN's relu and clip turn a NaN into a bound, so the call is redone without them. Most
      // programs never get here, which is why this second primitive is made only now.
      std::call_once(unclamped_once_,
                     [&] { unclamped_.emplace(unclamped_descriptor_, arguments_, threads_); });
      unclamped_->Run(addresses, scratch, launch.pool);
      ClampKeepingNans(out_type_, activation_, addresses.back());
    }
    if (!conversions_.empty() && IsResult(conversions_.back().buffer)) {
      std::byte* const result = launch.buffers[addresses.size() - 1];
      if (leaves_gaps_) std::fill_n(result, out_type_.num_bytes(), std::byte{0});
      std::byte* const from_and_to[] = {addresses.back(), result + conversions_.back().start};
      conversions_.back().reorder->Run(from_and_to, scratch, launch.pool);
    }
  }

 private:
  // The primitive works on a copy of this buffer from byte `start`, at `offset` in the scratch
  // memory.
  struct Conversion {
    size_t buffer;
    int64_t start;
    int64_t offset;
    std::unique_ptr<Primitive> reorder;
  };

  bool IsResult(size_t buffer) const { return buffer + 1 == arguments_.size(); }

  void AddConversion(size_t buffer, const Layout& stored, const Descriptor& descriptor,
                     int64_t start = 0) {
    const Layout wanted = LayoutOf(descriptor, arguments_[buffer]);
    auto reorder = IsResult(buffer) ? NewReorder(wanted, stored, threads_)
                                    : NewReorder(stored, wanted, threads_);
    scratch_bytes_ = std::max(scratch_bytes_, reorder->scratch_bytes());
    conversions_.push_back({buffer, start, converted_bytes_, std::move(reorder)});
    converted_bytes_ += RoundUp(BytesOf(wanted), kPageBytes);
  }

  Activation activation_;
  TensorType out_type_;
  int threads_;
  std::vector<int> arguments_;
  Layout weight_layout_;
  bool leaves_gaps_;
  std::vector<Conversion> conversions_;
  std::optional<Primitive> primitive_;
  int64_t converted_bytes_ = 0;
  int64_t scratch_bytes_ = 0;
  Descriptor unclamped_descriptor_;
  mutable std::once_flag unclamped_once_;
  mutable std::optional<Primitive> unclamped_;
};

Tensor Prepack(const Call& call, const Layout& layout, const hlir::BuildOptions& options) {
  runtime::ThreadPool& pool = *options.pool;
  const auto pack = [&](const Tensor& from, std::byte* to) {
    const auto reorder = NewReorder(StoredWeight(call), layout, pool.num_threads());
    const Tensor scratch({DType::kU8, {reorder->scratch_bytes()}});
    std::byte* const from_and_to[] = {from.data() + OffsetBytes(call.weight), to};
    reorder->Run(from_and_to, scratch.data(), pool);
  };
  return PackOnce(call.weight.value, PackingOf(call.weight, layout), options, pack);
}

// Unless `packed` is null, the weight becomes a constant in that layout.
hlir::BuiltKernel Assemble(const Call& call, std::shared_ptr<const CallKernel> kernel,
                           const Layout& packed, const hlir::BuildOptions& options) {
  hlir::BuiltKernel built{
      .kernel = std::move(kernel), .reads = {call.x.value}, .writes = {call.out.value}};
  if (call.bias.value) built.reads.push_back(call.bias.value);
  for (const Operand& addend : call.addends) built.reads.push_back(addend.value);
  if (packed) {
    built.constants = {Prepack(call, packed, options)};
  } else {
    built.reads.push_back(call.weight.value);
  }
  return built;
}

// The layout that oneDNN picks for a matrix, given a typical number of rows. May be null.
Layout TypicalLayout(const Operand& weight) {
  constexpr int64_t kRows = 128;
  const auto rows_of = [&](int64_t columns) {
    return Operand{weight.value, {kRows, columns}, {columns, 1}};
  };
  const Descriptor descriptor =
      Describe({.x = rows_of(weight.shape[0]), .weight = weight, .out = rows_of(weight.shape[1])},
               nullptr, 1);
  return descriptor ? LayoutOf(descriptor, DNNL_ARG_WEIGHTS) : nullptr;
}

// oneDNN multiplies halves in pairs, so an odd last channel would meet whatever follows it in
// memory, which may be NaN.
bool SumsOddChannels(const Call& call) {
  const bool is_of_filter = call.direction() == Call::Convolution::kBackwardFilter;
  const Shape& weight = (is_of_filter ? call.out : call.weight).shape;
  if (weight.size() == 5) {
    return weight[1] * weight[2] > 1 && (weight[1] % 2 != 0 || weight[2] % 2 != 0);
  }
  const bool is_of_data = call.direction() == Call::Convolution::kBackwardData;
  return !is_of_filter && weight[is_of_data ? 0 : 1] % 2 != 0;
}

// All that decides which implementation oneDNN picks.
Ints SignatureOf(const Call& call) {
  Ints signature = {call.alpha != 1, call.activation.kind, call.direction(),
                    static_cast<int64_t>(call.out.value.dtype())};
  const auto append = [&](const Ints& list) {
    signature.push_back(std::ssize(list));
    signature.insert(signature.end(), list.begin(), list.end());
  };
  std::vector<Operand> operands = {call.x, call.weight, call.bias, call.out};
  operands.insert(operands.end(), call.addends.begin(), call.addends.end());
  for (const Operand& operand : operands) {
    append(operand.shape);
    append(operand.strides);
  }
  if (const auto& window = call.convolution) {
    for (const Ints& list : {window->stride, window->gaps, window->pad_before, window->pad_after}) {
      append(list);
    }
  }
  return signature;
}

// Whether oneDNN may be given the call at all.
bool IsAdmitted(const Call& call) {
  const DType dtype = call.out.value.dtype();
  const Activation::Kind kind = call.activation.kind;
  // oneDNN's GELU and SiLU cost several times what a generated kernel's do.
  const bool fuses =
      kind == Activation::kNone || kind == Activation::kHardSwish || call.activation.clamps();
  if (!fuses || !IsFloat(dtype) || dtype == DType::kF64 || call.weight.value.dtype() != dtype ||
      call.out.shape.size() > DNNL_MAX_NDIMS) {
    return false;
  }
  if (call.convolution && IsHalf(dtype) && SumsOddChannels(call)) return false;
  for (const Operand* operand : {&call.x, &call.weight, &call.out}) {
    // Some of oneDNN's kernels compute addresses in 32 bits.
    const int64_t bytes = operand->value.symbolic_type().num_bytes().hint();
    if (bytes == 0 || bytes > INT32_MAX) return false;
  }
  return true;
}

}  // namespace

bool IsFast(const Call& call) {
  if (!IsAdmitted(call)) return false;
  // The passes ask again after each step of fusing, and for each layer of a stack.
  constexpr size_t kMaxAnswers = 4096;
  thread_local std::map<Ints, bool> answers;
  if (answers.size() == kMaxAnswers) answers.clear();
  const auto [answer, is_new] = answers.try_emplace(SignatureOf(call));
  if (is_new) {
    answer->second = Describe(call, call.convolution ? nullptr : StoredWeight(call), 1) != nullptr;
  }
  return answer->second;
}

hlir::BuiltKernel Build(const Call& call, const hlir::BuildOptions& options) {
  Require(IsFast(call), "oneDNN has no optimised implementation of this call");
  const int threads = options.pool->num_threads();
  const bool prepack = call.direction() != Call::Convolution::kBackwardFilter &&
                       ConstantOf(call.weight.value) != nullptr &&
                       (call.convolution || Describe(call, nullptr, threads) != nullptr);
  const auto kernel =
      std::make_shared<CallKernel>(call, prepack ? nullptr : StoredWeight(call), threads);
  return Assemble(call, kernel, prepack ? kernel->weight_layout() : nullptr, options);
}

hlir::BuiltKernel BuildForAnyShape(Call call, const hlir::BuildOptions& options, bool prepack) {
  Require(IsAdmitted(call), "oneDNN does not take this call");
  call.may_be_slow = true;
  prepack = prepack && ConstantOf(call.weight.value) != nullptr && call.weight.shape.size() == 2;
  const Layout packed = prepack ? TypicalLayout(call.weight) : nullptr;
  return Assemble(call,
                  std::make_shared<CallKernel>(call, packed ? packed : StoredWeight(call),
                                               options.pool->num_threads()),
                  packed, options);
}

}  // namespace frit::cpu::onednn
