// Convolutions, their epilogues and their gradients, as calls of cuDNN.

#include <algorithm>
#include <array>
#include <utility>

#include "frit/backends/cuda/driver/arch.h"
#include "frit/backends/cuda/libraries/cudnn_graph.h"
#include "frit/backends/gemm/ops.h"
#include "frit/hlir/artifacts.h"
#include "frit/hlir/external_api_registry.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"
#include "frit/ir/primitives/views.h"
#include "frit/ir/tensor/strided_copy.h"

namespace frit::cuda {
namespace {

using Node = CudnnGraph::Node;

// One of the three ways to relate an image, a filter and their convolution, which are its roles.
enum Role : uint8_t { kImage, kFilter, kConvolved };
struct Direction {
  std::string_view api;
  std::array<Role, 3> roles;
  cudnnBackendDescriptorType_t operation;
  Descriptor::Name convolution;
  Descriptor::Name alpha;
  Descriptor::Name beta;
  // By role.
  std::array<Descriptor::Name, 3> tensors;
};

// `roles` are those of the op's first operand, its second, and its result.
constexpr Direction kForward = {
    "cudnn_convolution_forward",
    {kImage, kFilter, kConvolved},
    CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
    {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y}};
constexpr Direction kBackwardData = {
    "cudnn_convolution_backward_data",
    {kConvolved, kFilter, kImage},
    CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
    {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY}};
constexpr Direction kBackwardFilter = {
    "cudnn_convolution_backward_filter",
    {kConvolved, kImage, kFilter},
    CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
    {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY}};

const Direction& DirectionOf(const Op& op) {
  const Conv2dView::Direction direction = Conv2dOf(op).direction;
  if (direction == Conv2dView::kBackwardData) return kBackwardData;
  return direction == Conv2dView::kBackwardFilter ? kBackwardFilter : kForward;
}

struct Call {
  const Direction* direction;
  DType dtype;
  Window window;
  // By role. A chooser sees only the hints of the images' shapes. They are in NCHW order, and
  // buffers count among the kernel's.
  std::array<Shape, 3> shapes;
  std::array<int, 3> buffers = {};
  int bias_buffer = -1;
  int residual_buffer = -1;
  gemm::Activation activation;
  CudnnDemands demands;
};

Call CallOf(const Op& op) {
  Call call{.direction = &DirectionOf(op),
            .dtype = op.result().dtype(),
            .window = WindowOf(op),
            .activation = gemm::ActivationOf(op)};
  const Value values[] = {op.operand(0), op.operand(1), op.result()};
  for (size_t index = 0; index < 3; ++index) {
    const Role role = call.direction->roles[index];
    const bool is_nhwc = call.window.channels_last && role != kFilter;
    call.shapes[role] =
        Permute(role == kFilter ? values[index].shape() : values[index].sizes().hints(),
                is_nhwc ? Ints{0, 3, 1, 2} : Iota(4));
  }
  return call;
}

// The library promises fused epilogues only on tensor cores, for whole vectors of channels. With
// an upper bound on the ReLU, the engines that qualify are very slow.
bool CanFuse(const Op& op, const Call& call) {
  const gemm::Activation::Kind activation = call.activation.kind;
  return IsHalf(call.dtype) && call.window.channels_last && Conv2dOf(op).groups == 1 &&
         call.shapes[kFilter][0] % 8 == 0 && call.shapes[kFilter][1] % 8 == 0 &&
         (activation == gemm::Activation::kNone || activation == gemm::Activation::kRelu);
}

std::optional<std::string> Choose(const Op& op) {
  const Call call = CallOf(op);
  const Window& window = call.window;
  // Few engines take uneven padding, or windows that lie wholly in the padding.
  if (window.pad_before != window.pad_after) return std::nullopt;
  for (size_t axis : {0, 1}) {
    const int64_t span = (call.shapes[kFilter][2 + axis] - 1) * window.dilation[axis] + 1;
    if (window.pad_before[axis] >= span) return std::nullopt;
  }
  if (op.def().name() == gemm::kFusedConv2d && !CanFuse(op, call)) return std::nullopt;
  for (Value value : {op.operand(0), op.operand(1), op.result()}) {
    if (value.is_empty() || value.numel() > INT32_MAX) return std::nullopt;
  }
  return std::string(call.direction->api);
}

std::optional<std::string> ChooseFor(const Op& op, const Target& target) {
  const bool needs_ampere =
      op.result().dtype() == DType::kBF16 || op.def().name() == gemm::kFusedConv2d;
  return needs_ampere && !IsAmpereOrLater(target) ? std::nullopt : Choose(op);
}

void AddConvolution(const Call& call, const std::vector<Node>& by_role, CudnnGraph& graph) {
  const bool is_double = call.dtype == DType::kF64;
  // The library infers the groups from the image's and the filter's channels.
  Descriptor convolution(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  convolution
      .Set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE,
           is_double ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT)
      .Set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
      .Set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, Ints{2})
      .Set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, call.window.pad_before)
      .Set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, call.window.pad_after)
      .Set(CUDNN_ATTR_CONVOLUTION_DILATIONS, call.window.dilation)
      .Set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, call.window.stride)
      .Finalize();
  const Direction& direction = *call.direction;
  Descriptor operation(direction.operation);
  operation.Set(direction.convolution, convolution);
  for (Role role : direction.roles) operation.Set(direction.tensors[role], by_role[role].tensor);
  for (const auto& [name, factor] : {std::pair(direction.alpha, 1.0), {direction.beta, 0.0}}) {
    is_double ? operation.Set(name, CUDNN_TYPE_DOUBLE, factor)
              : operation.Set(name, CUDNN_TYPE_FLOAT, static_cast<float>(factor));
  }
  graph.Add(operation);
}

Enqueue PlanGraph(const Call& call) {
  CudnnGraph graph;
  const bool channels_last = call.window.channels_last;
  const auto in_buffer = [&](int buffer, const Shape& shape) {
    return graph.Buffer(buffer, call.dtype, ImageView(shape, channels_last));
  };
  const Role result_role = call.direction->roles[2];
  const Shape& shape = call.shapes[result_role];
  // The residual comes first, as in the pattern that has precompiled engines.
  std::vector<Node> addends;
  if (call.residual_buffer >= 0) addends.push_back(in_buffer(call.residual_buffer, shape));
  if (call.bias_buffer >= 0) addends.push_back(in_buffer(call.bias_buffer, {1, shape[1], 1, 1}));
  int64_t steps_left = std::ssize(addends) + call.activation.clamps();
  const auto next_result = [&] {
    return steps_left-- > 0 ? graph.Virtual(ImageView(shape, channels_last))
                            : in_buffer(call.buffers[result_role], shape);
  };
  std::vector<Node> by_role;
  for (Role role : {kImage, kFilter, kConvolved}) {
    by_role.push_back(role == result_role ? next_result()
                                          : in_buffer(call.buffers[role], call.shapes[role]));
  }
  AddConvolution(call, by_role, graph);

  Node sum = by_role[result_role];
  for (const Node& addend : addends) {
    sum = graph.Pointwise(CudnnGraph::Function(CUDNN_POINTWISE_ADD), {sum, addend}, next_result());
  }
  if (call.activation.clamps()) {
    Descriptor relu = CudnnGraph::Function(CUDNN_POINTWISE_RELU_FWD);
    relu.Set(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION, CUDNN_PROPAGATE_NAN);
    graph.Pointwise(relu, {sum}, next_result());
  }
  return graph.Plan(call.demands);
}

// Beside NHWC images cuDNN wants the filter's channels last too, so that goes through the
// workspace, after the library's own share.
Enqueue PlanWithReorderedFilter(const Call& call, int num_buffers) {
  const auto given = DescribeImage(call.dtype, call.shapes[kFilter], /*channels_last=*/false);
  const auto reordered = DescribeImage(call.dtype, call.shapes[kFilter], /*channels_last=*/true);
  return [=, convolve = PlanGraph(call)](std::byte* const* buffers, std::byte* workspace,
                                         runtime::Stream& stream) {
    const auto copy = [&](const auto& from, const std::byte* source, const auto& to,
                          std::byte* target) {
      FRIT_CUDNN_CALL(cudnnTransformTensor, HandleOf(stream), CudnnFactor(1, call.dtype).get(),
                      from.get(), source, CudnnFactor(0, call.dtype).get(), to.get(), target);
    };
    std::vector<std::byte*> used(buffers, buffers + num_buffers);
    std::byte* const staged = workspace + call.demands.workspace_bytes;
    std::byte* const filter = std::exchange(used[call.buffers[kFilter]], staged);
    const bool is_result = call.direction->roles[2] == kFilter;
    if (!is_result) copy(given, filter, reordered, staged);
    convolve(used.data(), workspace, stream);
    if (is_result) copy(reordered, staged, given, filter);
  };
}

Tensor WithChannelsLast(const Tensor& filter, hlir::Artifacts& artifacts) {
  const Shape& shape = filter.shape();
  const Ints from = RowMajorStrides(shape);
  const Ints to = ImageView(shape, /*channels_last=*/true).strides;
  hlir::Packing packing{.bytes = filter.num_bytes()};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    packing.axes.push_back({shape[axis], from[axis], {{shape[axis], to[axis]}}});
  }
  return artifacts.Packed(filter, packing, [&] {
    Tensor reordered({filter.dtype(), Permute(shape, {0, 2, 3, 1})});
    StridedCopy(shape, ByteWidth(filter.dtype()), filter.data(), from, reordered.data(), to);
    return reordered;
  });
}

hlir::BuiltKernel Bind(const Op& op, const hlir::BuildOptions& options) {
  if (Choose(op) != op.api()) Unsupported(op.api(), " cannot compute ", op.Describe());
  Call call = CallOf(op);
  const std::array<Role, 3>& roles = call.direction->roles;
  const Shape& filter = call.shapes[kFilter];
  const bool reorders = call.window.channels_last && filter[1] > 1 && filter[2] * filter[3] > 1;
  const Op* constant =
      reorders && roles[1] == kFilter ? op.operand(1).ProducerIf(kConstant) : nullptr;

  hlir::BuiltKernel built{.writes = op.results()};
  int num_buffers = 0;
  const auto read = [&](Value value) {
    if (value) built.reads.push_back(value);
    return value ? num_buffers++ : -1;
  };
  call.buffers[roles[0]] = read(op.operand(0));
  if (op.def().name() == gemm::kFusedConv2d) {
    call.bias_buffer = read(gemm::ConvolutionOf(op).bias);
    call.residual_buffer = read(gemm::ConvolutionOf(op).residual);
  }
  if (constant != nullptr) {
    built.constants = {WithChannelsLast(DataOf(*constant), *options.artifacts)};
  }
  call.buffers[roles[1]] = constant != nullptr ? num_buffers++ : read(op.operand(1));
  call.buffers[roles[2]] = num_buffers++;

  // Room for an engine's transformed copies of all three tensors.
  int64_t bytes = 0;
  for (const Shape& shape : call.shapes) bytes += NumElements(shape) * ByteWidth(call.dtype);
  call.demands = {.workspace_bytes = RoundUp(std::min<int64_t>(3 * bytes, 1 << 30), 4 << 20),
                  .allows_tensor_cores = call.dtype != DType::kF32 || options.allow_tf32,
                  .checks_nan = call.activation.clamps(),
                  .cache_dir = options.cache_dir};
  if (!reorders || constant != nullptr) {
    return WithLibraryKernel(op, options, built,
                             {call.demands.workspace_bytes, [call] { return PlanGraph(call); },
                              [](Value reordered) { return Transpose(reordered, {0, 3, 1, 2}); }});
  }
  return WithLibraryKernel(
      op, options, built,
      {call.demands.workspace_bytes + NumElements(filter) * ByteWidth(call.dtype),
       [=] { return PlanWithReorderedFilter(call, num_buffers); }});
}

const bool kRegistered = [] {
  for (std::string_view name :
       {kConv2d, gemm::kFusedConv2d, kConv2dBackwardData, kConv2dBackwardFilter}) {
    hlir::ExternalApiRegistry::RegisterByTarget(name, "cuda", ChooseFor);
  }
  for (const Direction* direction : {&kForward, &kBackwardData, &kBackwardFilter}) {
    hlir::ExternalApiRegistry::RegisterBinder(direction->api, "cuda", Bind);
  }
  return true;
}();

}  // namespace
}  // namespace frit::cuda
