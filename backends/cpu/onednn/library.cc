#include "frit/backends/cpu/onednn/library.h"

#include <atomic>
#include <cfenv>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "frit/ir/error.h"
#include "oneapi/dnnl/dnnl.h"
#include "oneapi/dnnl/dnnl_debug.h"
#include "oneapi/dnnl/dnnl_threadpool.h"
#include "oneapi/dnnl/dnnl_threadpool_iface.hpp"

namespace frit::cpu::onednn {
namespace {

using gemm::Activation;
using Attributes = std::shared_ptr<dnnl_primitive_attr>;

void Check(dnnl_status_t status) {
  if (status == dnnl_success) return;
  Throw(absl::StatusCode::kInternal, absl::StrCat("oneDNN failed: ", dnnl_status2str(status)));
}

template <typename Object, typename... Parameters, typename... Arguments>
std::shared_ptr<Object> Make(dnnl_status_t (*destroy)(Object*),
                             dnnl_status_t (*create)(Object**, Parameters...),
                             Arguments... arguments) {
  Object* object = nullptr;
  Check(create(&object, arguments...));
  return {object, destroy};
}

dnnl_engine_t Engine() {
  static const auto* engine = [] {
    // Enough for a model's equal layers to share code. The default can keep 600 MB for good.
    Check(dnnl_set_primitive_cache_capacity(32));
    return new std::shared_ptr(Make(dnnl_engine_destroy, dnnl_engine_create, dnnl_cpu, 0));
  }();
  return engine->get();
}

dnnl_data_type_t TypeOf(DType dtype) {
  return dtype == DType::kF16 ? dnnl_f16 : dtype == DType::kBF16 ? dnnl_bf16 : dnnl_f32;
}

Layout LayoutOf(const Operand& operand) {
  if (!operand.value) return nullptr;
  return StridedLayout(operand.value.dtype(), operand.shape, operand.strides);
}

Attributes NewAttributes() {
  const Attributes attributes = Make(dnnl_primitive_attr_destroy, dnnl_primitive_attr_create);
  Check(dnnl_primitive_attr_set_scratchpad_mode(attributes.get(), dnnl_scratchpad_mode_user));
  // The environment could otherwise switch f32 to bf16 arithmetic.
  Check(dnnl_primitive_attr_set_fpmath_mode(attributes.get(), dnnl_fpmath_mode_strict));
  return attributes;
}

Attributes AttributesOf(const Call& call) {
  const auto steps = Make(dnnl_post_ops_destroy, dnnl_post_ops_create);
  const auto apply = [&](dnnl_alg_kind_t function, double first, double second) {
    Check(dnnl_post_ops_append_eltwise(steps.get(), function, first, second));
  };
  if (call.alpha != 1) apply(dnnl_eltwise_linear, call.alpha, -0.0);
  for (const Operand& addend : call.addends) {
    Check(dnnl_post_ops_append_binary(steps.get(), dnnl_binary_add, LayoutOf(addend).get()));
  }
  const auto [kind, low, high] = call.activation;
  if (kind == Activation::kRelu) apply(dnnl_eltwise_relu, 0, 0);
  if (kind == Activation::kClamp) apply(dnnl_eltwise_clip, low, high);
  if (kind == Activation::kHardSwish) apply(dnnl_eltwise_hardswish, 1 / 6.0, 0.5);
  const Attributes attributes = NewAttributes();
  Check(dnnl_primitive_attr_set_post_ops(attributes.get(), steps.get()));
  return attributes;
}

// Calls `body`, and returns whether it raised this thread's invalid-operation flag.
template <typename Body>
bool RaisesInvalid(Body body) {
  std::fexcept_t before{};
  const bool was_raised = std::fetestexcept(FE_INVALID) != 0;
  if (was_raised) {
    std::fegetexceptflag(&before, FE_INVALID);
    std::feclearexcept(FE_INVALID);
  }
  body();
  const bool is_raised = std::fetestexcept(FE_INVALID) != 0;
  if (was_raised) std::fesetexceptflag(&before, FE_INVALID);
  return is_raised;
}

thread_local bool is_in_task = false;

Layout AnyLayout(const Operand& operand) {
  return Make(dnnl_memory_desc_destroy, dnnl_memory_desc_create_with_tag,
              static_cast<int>(operand.shape.size()), operand.shape.data(),
              TypeOf(operand.value.dtype()), dnnl_format_tag_any);
}

// oneDNN 3.13's kernels for 1x1 windows write outside their scratch memory for a strided weight
// gradient, if the input channels do not fill a vector:
// https://github.com/uxlfoundation/oneDNN/issues/6035
bool OverrunsWith1x1Kernel(const Call& call) {
  constexpr int64_t kWidestVector = 16;
  if (call.direction() != Call::Convolution::kBackwardFilter) return false;
  const auto weight_end = call.out.shape.end();
  return weight_end[-1] == 1 && weight_end[-2] == 1 && weight_end[-3] < kWidestVector &&
         call.convolution->stride != Ints{1, 1};
}

std::string_view ImplementationOf(const Descriptor& descriptor) {
  const char* name = nullptr;
  Check(dnnl_primitive_desc_query(descriptor.get(), dnnl_query_impl_info_str, 0, &name));
  return name;
}

dnnl_status_t DescribeGradient(const Call& call, dnnl_primitive_desc_t* created) {
  const Call::Convolution& window = *call.convolution;
  const bool is_of_data = window.direction == Call::Convolution::kBackwardData;
  const Layout image = LayoutOf(is_of_data ? call.out : call.x);
  const Layout weight = AnyLayout(is_of_data ? call.weight : call.out);
  const Layout grad = LayoutOf(is_of_data ? call.x : call.weight);
  const Attributes attributes = NewAttributes();
  // The processor's implementations need no forward primitive as a hint.
  return is_of_data
             ? dnnl_convolution_backward_data_primitive_desc_create(
                   created, Engine(), dnnl_convolution_direct, image.get(), weight.get(),
                   grad.get(), window.stride.data(), window.gaps.data(), window.pad_before.data(),
                   window.pad_after.data(), nullptr, attributes.get())
             : dnnl_convolution_backward_weights_primitive_desc_create(
                   created, Engine(), dnnl_convolution_direct, image.get(), weight.get(), nullptr,
                   grad.get(), window.stride.data(), window.gaps.data(), window.pad_before.data(),
                   window.pad_after.data(), nullptr, attributes.get());
}

}  // namespace

Layout StridedLayout(DType dtype, const Shape& shape, const Ints& strides) {
  return Make(dnnl_memory_desc_destroy, dnnl_memory_desc_create_with_strides,
              static_cast<int>(shape.size()), shape.data(), TypeOf(dtype), strides.data());
}

Layout LayoutOf(const Descriptor& descriptor, int argument) {
  const auto* layout =
      dnnl_primitive_desc_query_md(descriptor.get(), dnnl_query_exec_arg_md, argument);
  return layout ? Make(dnnl_memory_desc_destroy, dnnl_memory_desc_clone, layout) : nullptr;
}

int64_t BytesOf(const Layout& layout) { return dnnl_memory_desc_get_size(layout.get()); }

hlir::Packing PackingOf(const Operand& weight, const Layout& layout) {
  const auto query = [&]<typename T>(dnnl_query_t what, T result) {
    Check(dnnl_memory_desc_query(layout.get(), what, static_cast<void*>(&result)));
    return result;
  };
  if (query(dnnl_query_format_kind, dnnl_format_kind_undef) != dnnl_blocked) {
    size_t size = 0;
    Check(dnnl_memory_desc_get_blob(nullptr, &size, layout.get()));
    std::string blob(size, 0);
    Check(dnnl_memory_desc_get_blob(reinterpret_cast<uint8_t*>(blob.data()), &size, layout.get()));
    return {.bytes = BytesOf(layout),
            .source_offset = weight.offset,
            .transform = ToString(weight.strides) + absl::BytesToHexString(blob)};
  }
  const auto list = [&](dnnl_query_t what) -> const dnnl_dims_t& {
    return *query(what, static_cast<const dnnl_dims_t*>(nullptr));
  };
  hlir::Packing packing{.bytes = BytesOf(layout), .source_offset = weight.offset};
  for (size_t axis = 0; axis < weight.shape.size(); ++axis) {
    packing.axes.push_back({weight.shape[axis], weight.strides[axis]});
  }
  // The last block is the innermost.
  int64_t stride = 1;
  for (int block = query(dnnl_query_inner_nblks_s32, 0); block-- > 0;) {
    const int64_t size = list(dnnl_query_inner_blks)[block];
    packing.axes[list(dnnl_query_inner_idxs)[block]].digits.push_back({size, stride});
    stride *= size;
  }
  for (size_t axis = 0; axis < weight.shape.size(); ++axis) {
    packing.axes[axis].digits.push_back({weight.shape[axis], list(dnnl_query_strides)[axis]});
  }
  return packing;
}

int AddendArgument(const Call& call, int index) {
  return DNNL_ARG_ATTR_MULTIPLE_POST_OP(index + (call.alpha != 1 ? 1 : 0)) | DNNL_ARG_SRC_1;
}

Descriptor Describe(const Call& call, const Layout& weight_layout, int threads) {
  Check(dnnl_threadpool_interop_set_max_concurrency(threads));
  const Layout x = LayoutOf(call.x);
  const Layout bias = LayoutOf(call.bias);
  const Layout out = LayoutOf(call.out);
  const Layout weight = weight_layout ? weight_layout : AnyLayout(call.weight);
  const Attributes attributes = AttributesOf(call);
  dnnl_primitive_desc_t created = nullptr;
  const auto& window = call.convolution;
  const dnnl_status_t status =
      call.direction() != Call::Convolution::kForward ? DescribeGradient(call, &created)
      : window
          ? dnnl_convolution_forward_primitive_desc_create(
                &created, Engine(), dnnl_forward_inference, dnnl_convolution_direct, x.get(),
                weight.get(), bias.get(), out.get(), window->stride.data(), window->gaps.data(),
                window->pad_before.data(), window->pad_after.data(), attributes.get())
          : dnnl_matmul_primitive_desc_create(&created, Engine(), x.get(), weight.get(), bias.get(),
                                              out.get(), attributes.get());
  if (status != dnnl_success) return nullptr;
  const Descriptor descriptor(created, dnnl_primitive_desc_destroy);
  while (OverrunsWith1x1Kernel(call) && absl::StrContains(ImplementationOf(descriptor), "1x1")) {
    if (dnnl_primitive_desc_next_impl(created) != dnnl_success) return nullptr;
  }
  const bool is_slow = absl::StrContains(ImplementationOf(descriptor), "ref");
  return is_slow && !call.may_be_slow ? nullptr : descriptor;
}

std::unique_ptr<Primitive> NewReorder(const Layout& from, const Layout& to, int threads) {
  Check(dnnl_threadpool_interop_set_max_concurrency(threads));
  const Descriptor descriptor =
      Make(dnnl_primitive_desc_destroy, dnnl_reorder_primitive_desc_create, from.get(), Engine(),
           to.get(), Engine(), NewAttributes().get());
  return std::make_unique<Primitive>(descriptor, std::vector{DNNL_ARG_FROM, DNNL_ARG_TO}, threads);
}

// The oneDNN objects that a run changes, so that runs on several threads need one each. It also
// passes oneDNN's parallel loops to Frit's thread pool.
class Primitive::Session : public dnnl::threadpool_interop::threadpool_iface {
 public:
  explicit Session(const Primitive& owner)
      : owner_(owner),
        stream_(Make(dnnl_stream_destroy, dnnl_threadpool_interop_stream_create, Engine(),
                     static_cast<threadpool_iface*>(this))) {
    for (int argument : owner.arguments_) {
      memories_.push_back(Make(dnnl_memory_destroy, dnnl_memory_create,
                               LayoutOf(owner.descriptor_, argument).get(), Engine(), nullptr));
      arguments_.push_back({argument, memories_.back().get()});
    }
  }

  bool Run(std::span<std::byte* const> addresses, std::byte* scratch, runtime::ThreadPool& pool) {
    pool_ = &pool;
    task_raised_invalid_.store(false, std::memory_order_relaxed);
    for (size_t index = 0; index < arguments_.size(); ++index) {
      Check(dnnl_memory_set_data_handle(arguments_[index].memory,
                                        index < addresses.size() ? addresses[index] : scratch));
    }
    const bool raised_invalid = RaisesInvalid([&] {
      Check(dnnl_primitive_execute(owner_.primitive_.get(), stream_.get(),
                                   static_cast<int>(arguments_.size()), arguments_.data()));
    });
    return raised_invalid || task_raised_invalid_.load(std::memory_order_relaxed);
  }

  int get_num_threads() const override { return owner_.threads_; }
  bool get_in_parallel() const override { return is_in_task; }
  uint64_t get_flags() const override { return 0; }
  void wait() override {}

  void parallel_for(int count, const std::function<void(int, int)>& task) override {
    pool_->ParallelFor(count, [&](int index) {
      const bool was_in_task = std::exchange(is_in_task, true);
      if (RaisesInvalid([&] { task(index, count); })) task_raised_invalid_ = true;
      is_in_task = was_in_task;
    });
  }

 private:
  const Primitive& owner_;
  runtime::ThreadPool* pool_ = nullptr;
  std::atomic<bool> task_raised_invalid_ = false;
  std::shared_ptr<dnnl_stream> stream_;
  std::vector<std::shared_ptr<dnnl_memory>> memories_;
  std::vector<dnnl_exec_arg_t> arguments_;
};

Primitive::Primitive(Descriptor descriptor, std::vector<int> arguments, int threads)
    : descriptor_(std::move(descriptor)), arguments_(std::move(arguments)), threads_(threads) {
  if (descriptor_ == nullptr) Unsupported("oneDNN has no optimised implementation");
  scratch_bytes_ = BytesOf(LayoutOf(descriptor_, DNNL_ARG_SCRATCHPAD));
  if (scratch_bytes_ > 0) arguments_.push_back(DNNL_ARG_SCRATCHPAD);
  Check(dnnl_threadpool_interop_set_max_concurrency(threads));
  primitive_ = Make(dnnl_primitive_destroy, dnnl_primitive_create, descriptor_.get());
  idle_.push_back(std::make_unique<Session>(*this));
}

Primitive::~Primitive() = default;

bool Primitive::Run(std::span<std::byte* const> addresses, std::byte* scratch,
                    runtime::ThreadPool& pool) const {
  std::unique_lock lock(mutex_);
  if (idle_.empty()) idle_.push_back(std::make_unique<Session>(*this));
  std::unique_ptr<Session> session = std::move(idle_.back());
  idle_.pop_back();
  lock.unlock();
  const bool raised_invalid = session->Run(addresses, scratch, pool);
  lock.lock();
  idle_.push_back(std::move(session));
  return raised_invalid;
}

}  // namespace frit::cpu::onednn
