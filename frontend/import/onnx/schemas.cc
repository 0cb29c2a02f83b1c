#include "frit/frontend/import/onnx/schemas.h"

#include <map>

#include "frit/ir/error.h"
#include "onnx/defs/parser.h"

namespace frit::onnx_import {
namespace {

// The opset of the pinned ONNX library, and the one that `kLaterVersions` takes it to.
constexpr int kLibraryOpset = 26;
constexpr int kNewestOpset = 29;

// A signature is a node in ONNX's text form, with each attribute's default. `@optional` and
// `@required` mark an attribute that has no default. An input named `rest` is any number of them.
// Each version needs a converter, which also checks the node's inputs.
struct Version {
  int since;
  const char* signature;
};

// The op versions that the pinned library lacks. A later version that is not listed only allows
// more dtypes, ranks or modes than the one before it, and has the same signature.
constexpr Version kLaterVersions[] = {
    {25, R"(y, present_key, present_value, scores = Attention<is_causal = 0, softcap = 0.0,
        left_window_size = -1, right_window_size = -1, qk_matmul_output_mode = 0,
        q_num_heads: int = @optional, kv_num_heads: int = @optional, scale: float = @optional,
        softmax_precision: int = @optional>(q, k, v, mask, past_key, past_value, lengths))"},
    {27, R"(y, present = CausalConvWithState<activation = "none">(x, weight, bias, past))"},
    {27, R"(y, present = LinearAttention<update_rule = "gated_delta", scale = 0.0, chunk_size = 64,
        q_num_heads: int = @required, kv_num_heads: int = @required>(q, k, v, past, decay, beta))"},
    {27, "y = Range<stash_type = 1>(start, limit, delta)"},
    {28, R"(y = SpaceToDepth<blocksize: int = @required, mode = "DCR">(x))"},
    {28, "y = SwiGLU<alpha = 1.0>(gate, x)"},
    {29, R"(y, present = CausalConvWithState<activation = "none", dilation = 1>
        (x, weight, bias, past))"},
    {29, "y = Expm1(x)"},
    {29, R"(y = GeGLU<approximate = "none">(gate, x))"},
    {29, "y = GroupedMatMul<transB = 0>(x, weights, groups, bias)"},
    {29, "y = HammingWindow<alpha = 0.54, beta = 0.46, periodic = 1, output_datatype = 1>(size)"},
    {29, R"(y, present, states = LinearAttention<update_rule = "gated_delta", scale = 0.0,
        chunk_size = 64, q_num_heads: int = @required, kv_num_heads: int = @required,
        v_num_heads = 0>(q, k, v, past, decay, beta))"},
    {29, "y = Log1p(x)"},
    {29, "y = LogCumSumExp<axis = 0>(x)"},
    {29, "y = MeanVarianceNormalization<axes = [0, 2, 3], epsilon = 1e-9>(x)"},
};

// Ops that no opset defines. Those without a prefix are in ONNX's own domain, at any opset.
constexpr const char* kUnofficialOps[] = {
    "y = ConstantFill<dtype = 1, value = 0.0, input_as_shape = 0, shape: ints = @optional>(x)",
    R"(y, mean, scale = LayerNormalization<axis = -1, epsilon = 1e-5, stash_type = 1>
        (x, weight, bias))",
    "y, scale = SimplifiedLayerNormalization<axis = -1, epsilon = 1e-5, stash_type = 1>(x, weight)",
    R"(y, present = com.microsoft.Attention<num_heads: int = @required, scale = 0.0,
        mask_filter_value = -10000.0, unidirectional = 0, do_rotary = 0, rotary_embedding_dim = 0,
        past_present_share_buffer = 0, qkv_hidden_sizes: ints = @optional>
        (x, weight, bias, mask, past, attention_bias, past_length))",
    "y = com.microsoft.BiasGelu(x, bias)",
    "y = com.microsoft.DequantizeLinear<axis = 1, block_size = 0>(x, scale, zero)",
    R"(y, h, c = com.microsoft.DynamicQuantizeLSTM<direction = "forward", input_forget = 0,
        hidden_size: int = @optional, clip: float = @optional, activations: strings = @optional,
        activation_alpha: floats = @optional, activation_beta: floats = @optional>
        (x, w, r, bias, lengths, first_h, first_c, peepholes, w_scale, w_zero, r_scale, r_zero))",
    "y = com.microsoft.DynamicQuantizeMatMul(a, b, b_scale, b_zero, bias)",
    R"(y, lengths, sum = com.microsoft.EmbedLayerNormalization<epsilon = 1e-12, mask_index_type = 1>
        (ids, segment_ids, words, positions, segments, weight, shift, mask, position_ids))",
    "y = com.microsoft.FastGelu(x, bias)",
    R"(y = com.microsoft.FusedConv<auto_pad = "NOTSET", group = 1, dilations: ints = @optional,
        kernel_shape: ints = @optional, pads: ints = @optional, strides: ints = @optional,
        activation: string = @optional, activation_params: floats = @optional>
        (x, weight, bias, addend))",
    R"(y = com.microsoft.FusedGemm<alpha = 1.0, beta = 1.0, transA = 0, transB = 0,
        activation: string = @optional, activation_alpha: float = @optional,
        activation_beta: float = @optional, activation_gamma: float = @optional>(a, b, c))",
    R"(y = com.microsoft.FusedMatMul<alpha = 1.0, transA = 0, transB = 0, transBatchA = 0,
        transBatchB = 0>(a, b))",
    R"(y = com.microsoft.GatherBlockQuantized<bits = 4, block_size = 128, gather_axis = 0,
        quantize_axis = 1>(data, indices, scales, zeros))",
    "y = com.microsoft.Gelu(x)",
    R"(y, present_key, present_value, scores = com.microsoft.GroupQueryAttention<
        num_heads: int = @required, kv_num_heads: int = @required, scale = 0.0, softcap = 0.0,
        causal = 1, local_window_size = -1, do_rotary = 0, rotary_interleaved = 0, qk_output = 0,
        smooth_softmax = -1, sliding_window_cache = 0, kv_cache_bit_width = 0,
        k_quant_type = "NONE", v_quant_type = "NONE", qk_norm_epsilon = 1e-6,
        q_norm_epsilon: float = @optional, k_norm_epsilon: float = @optional>
        (q, k, v, past_key, past_value, last_positions, total, cos, sin, position_ids, bias, sink,
        k_scale, v_scale, q_norm, k_norm, query_lengths))",
    "y = com.microsoft.MatMulIntegerToFloat(a, b, a_scale, b_scale, a_zero, b_zero, bias)",
    R"(y = com.microsoft.MatMulNBits<K: int = @required, N: int = @required, bits = 4,
        block_size: int = @required, accuracy_level = 0, weight_prepacked = 0>
        (a, b, scales, zeros, groups, bias))",
    R"(y, present_key, present_value, scores = com.microsoft.MultiHeadAttention<
        num_heads: int = @required, scale = 0.0, mask_filter_value = -10000.0, unidirectional = 0>
        (q, k, v, bias, mask, attention_bias, past_key, past_value, past_length, indirection))",
    R"(y = com.microsoft.QGemm<alpha = 1.0, transA = 0, transB = 0>
        (a, a_scale, a_zero, b, b_scale, b_zero, c, y_scale, y_zero))",
    "y = com.microsoft.QLinearAdd(a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero)",
    R"(y = com.microsoft.QLinearAveragePool<auto_pad = "NOTSET", ceil_mode = 0, channels_last = 0,
        count_include_pad = 0, kernel_shape: ints = @required, pads: ints = @optional,
        strides: ints = @optional>(x, x_scale, x_zero, y_scale, y_zero))",
    "y = com.microsoft.QLinearConcat<axis: int = @required>(y_scale, y_zero, rest)",
    R"(y = com.microsoft.QLinearGlobalAveragePool<channels_last = 0>
        (x, x_scale, x_zero, y_scale, y_zero))",
    "y = com.microsoft.QLinearLeakyRelu<alpha = 0.01>(x, x_scale, x_zero, y_scale, y_zero)",
    "y = com.microsoft.QLinearMul(a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero)",
    "y = com.microsoft.QLinearSigmoid(x, x_scale, x_zero, y_scale, y_zero)",
    R"(y = com.microsoft.QLinearSoftmax<axis = -1, opset: int = @required>
        (x, x_scale, x_zero, y_scale, y_zero))",
    "y = com.microsoft.QuantizeLinear<axis = 1, block_size = 0>(x, scale, zero)",
    "y = com.microsoft.QuickGelu<alpha = 1.702>(x)",
    R"(y = com.microsoft.RotaryEmbedding<interleaved = 0, num_heads = 0, rotary_embedding_dim = 0,
        is_packed_batching = 0, scale = 1.0>(x, position_ids, cos, sin))",
    R"(y, mean, scale, sum = com.microsoft.SkipLayerNormalization<epsilon = 1e-12>
        (x, skip, weight, shift, bias))",
    R"(y, mean, scale, sum = com.microsoft.SkipSimplifiedLayerNormalization<epsilon = 1e-12>
        (x, skip, weight, bias))",
};

using Schemas = std::multimap<std::string, onnx::OpSchema>;

void Add(const Version& version, Schemas& schemas) {
  onnx::NodeProto node;
  Require(onnx::OnnxParser::Parse(node, version.signature).IsOK(), "cannot parse ",
          version.signature);
  onnx::OpSchema& schema = schemas.emplace(FullName(node), onnx::OpSchema())->second;
  schema.SetName(node.op_type()).SetDomain(node.domain()).SinceVersion(version.since);
  // Converters check dtypes.
  constexpr const char* kType = "tensor(float)";
  for (int index = 0; index < node.input_size(); ++index) {
    schema.Input(index, node.input(index).c_str(), "", kType,
                 node.input(index) == "rest" ? onnx::OpSchema::Variadic : onnx::OpSchema::Optional);
  }
  for (int index = 0; index < node.output_size(); ++index) {
    schema.Output(index, node.output(index).c_str(), "", kType, onnx::OpSchema::Optional);
  }
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    using Attribute = onnx::OpSchema::Attribute;
    const std::string& need = attribute.ref_attr_name();
    schema.Attr(need.empty()
                    ? Attribute(attribute.name(), "", attribute)
                    : Attribute(attribute.name(), "", attribute.type(), need == "required"));
  }
  schema.Finalize();
}

}  // namespace

int NewestOpset() {
  // A build may bring an older library of its own.
  const int library =
      onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at(onnx::ONNX_DOMAIN).second;
  return library >= kLibraryOpset ? kNewestOpset : library;
}

bool IsStandard(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

std::string FullName(const onnx::NodeProto& node) {
  return IsStandard(node.domain()) ? node.op_type()
                                   : absl::StrCat(node.domain(), ".", node.op_type());
}

const onnx::OpSchema* StandardSchema(const onnx::NodeProto& node, int opset) {
  static const Schemas* later = [] {
    auto* schemas = new Schemas;
    for (const Version& version : kLaterVersions) Add(version, *schemas);
    return schemas;
  }();
  if (!IsStandard(node.domain())) return nullptr;
  const onnx::OpSchema* schema =
      onnx::OpSchemaRegistry::Schema(node.op_type(), opset, onnx::ONNX_DOMAIN);
  for (auto [entry, end] = later->equal_range(node.op_type()); entry != end; ++entry) {
    if (entry->second.SinceVersion() <= opset) schema = &entry->second;
  }
  return schema;
}

const onnx::OpSchema* UnofficialSchema(const onnx::NodeProto& node) {
  static const Schemas* all = [] {
    auto* schemas = new Schemas;
    for (const char* signature : kUnofficialOps) Add({1, signature}, *schemas);
    return schemas;
  }();
  const auto found = all->find(FullName(node));
  return found == all->end() ? nullptr : &found->second;
}

}  // namespace frit::onnx_import
