#include "frit/ir/primitives/views.h"

namespace frit {

const Tensor& DataOf(const Op& op) { return op["value"].tensor(); }
const Strings& NamesOf(const Op& op) { return op["names"].strings(); }
bool IsTrainable(const Op& op) { return op["trainable"].boolean(); }
Scalar FillerOf(const Op& op) { return op["value"].scalar(); }
int64_t StreamOf(const Op& op) { return op["stream"].integer(); }
const std::string& MessageOf(const Op& op) { return op["message"].string(); }
const Ints& AxesOf(const Op& op) { return op["axes"].ints(); }
int64_t AxisOf(const Op& op) { return op["axis"].integer(); }
bool KeepsDims(const Op& op) { return op["keep_dims"].boolean(); }
bool IsDescending(const Op& op) { return op["descending"].boolean(); }
const Values& IndicesOf(const Op& op) { return op["indices"].values(); }
SliceView SliceOf(const Op& op) { return {op["starts"].ints(), op["steps"].ints()}; }
PadView PadOf(const Op& op) { return {op["before"].ints(), op["after"].ints()}; }
const Values& BranchOperandsOf(const Op& op) { return op["operands"].values(); }
const Values& CarriedOf(const Op& op) { return op["carried"].values(); }

ScalarOp CombinerOf(const Op& op) {
  if (op.def().fusion_kind == FusionKind::kReduction) return op.def().scalar_op;
  if (op.def().schema.Find("combine") < 0) return ScalarOp::kAdd;
  const std::string& name = op["combine"].string();
  return name == "add"   ? ScalarOp::kAdd
         : name == "mul" ? ScalarOp::kMultiply
         : name == "max" ? ScalarOp::kMax
         : name == "min" ? ScalarOp::kMin
                         : ScalarOp::kNone;
}

Size ReductionSize(const Op& op) {
  const std::string& name = op.def().name();
  if (name == kMatmul) return op.operand(0).dim(MatmulOf(op).transpose_x ? -2 : -1);
  if (name == kConv2d) return NumElements(WindowOf(op).size) * op.operand(1).dim(1);
  if (name == kPool2d) return NumElements(WindowOf(op).size);
  if (name == kCumsum) return op.operand(0).dim(AxisOf(op));
  if (name == kScatter) return IndicesOf(op)[0].numel();
  if (op.def().fusion_kind != FusionKind::kReduction) return 1;
  return NumElements(Permute(op.operand(0).sizes(), AxesOf(op)));
}

int64_t ReductionLength(const Op& op) { return ReductionSize(op).Pin(); }

Sizes OffsetsOf(const Op& op) { return op[op.def().name() == kPad ? "before" : "starts"].sizes(); }
const Ints& StepsOf(const Op& op) { return op["steps"].ints(); }
Size SizeOf(const Op& op) { return op["size"].size(); }

MatmulView MatmulOf(const Op& op) {
  return {op["transpose_x"].boolean(), op["transpose_y"].boolean(), op["alpha"].real()};
}

Conv2dView Conv2dOf(const Op& op) {
  const bool is_of_data = op.def().name() == kConv2dBackwardData;
  const bool is_of_filter = op.def().name() == kConv2dBackwardFilter;
  const Value weight = is_of_filter ? op.result() : op["weight"].value();
  return {.direction = is_of_data     ? Conv2dView::kBackwardData
                       : is_of_filter ? Conv2dView::kBackwardFilter
                                      : Conv2dView::kForward,
          .x = is_of_data ? op.result() : op["x"].value(),
          .weight = weight,
          .y = is_of_data || is_of_filter ? op["grad"].value() : op.result(),
          .window = WindowOf(op),
          .groups = op["groups"].integer()};
}

}  // namespace frit
