#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "frit/frontend/quantized/ops.h"
#include "frit/ir/primitives/views.h"
#include "frit/passes/sizes.h"
#include "frit/passes/support.h"

namespace frit::passes {
namespace {

const Ints kToNhwc = {0, 2, 3, 1};
// Also where each NCHW axis is in NHWC.
const Ints kToNchw = {0, 3, 1, 2};

// Whether a transpose would move no element.
bool KeepsOrder(const Sizes& shape, Ints axes) {
  std::erase_if(axes, [&](int64_t axis) { return Same(shape[axis], 1); });
  return std::ranges::is_sorted(axes);
}

Value Reorder(Value x, const Ints& axes) {
  return KeepsOrder(x.sizes(), axes) ? Reshape(x, Permute(x.sizes(), axes)) : Transpose(x, axes);
}

Value Rebuild(const Op& op, const NamedArguments& changes) {
  Arguments arguments = op.arguments();
  for (const auto& [name, argument] : changes) arguments[op.def().schema.Find(name)] = argument;
  return op.module().Create(op.def(), std::move(arguments)).result();
}

// One sweep in program order. A region starts at a convolution, and grows through each op that
// reads it and has an NHWC form. Every such op leaves a transpose back to NCHW for its readers,
// which dies unless one of them is outside the region.
class Converter {
 public:
  bool Run(Module& module) {
    FindWhatConvolutionsNeed(module);
    std::vector<Op*> leftovers;
    for (Op* op : module.body().AllOps()) {
      const InsertionScope scope(*op);
      const GuardCause cause = Blame(*op);
      const Value replacement = Convert(*op);
      if (!replacement) continue;
      for (Value operand : op->operands()) leftovers.push_back(operand.producer());
      op->ReplaceWith(
          {WouldAliasOutput(op->result(), replacement) ? Identity(replacement) : replacement});
    }
    for (Op* op : leftovers) {
      if (op != nullptr) EraseIfDead(*op);
    }
    return !leftovers.empty();
  }

 private:
  void FindWhatConvolutionsNeed(const Module& module) {
    const std::vector<Op*> ops = module.body().AllOps();
    for (auto op = ops.rbegin(); op != ops.rend(); ++op) {
      const auto is_needed = [&](const Op* user) { return before_convolutions_.contains(user); };
      const auto leads_on = [&](Value result) {
        return std::ranges::any_of(result.users(), is_needed);
      };
      if ((*op)->Has(kConvolves) || (*op)->Has(kIsConvolutionGradient) ||
          (*op)->Is(frontend::kIntegerConv2d) || std::ranges::any_of((*op)->results(), leads_on)) {
        before_convolutions_.insert(*op);
      }
    }
  }

  // Null if the op stays as it is.
  Value Convert(const Op& op) {
    if (op.is_custom_call() || op.results().size() != 1) return {};
    const Values operands = op.operands();
    for (Value operand : operands) JoinIfTransposed(operand);
    const bool reads_region =
        std::ranges::any_of(operands, [&](Value operand) { return region_.contains(operand); });
    const bool has_one_zero = op.Is(frontend::kIntegerConv2d) &&
                              (op["x_zero"].is_none() || op["x_zero"].value().rank() == 0);
    if (op.Is(kConv2d) || has_one_zero || (op.Is(kPool2d) && reads_region)) {
      if (WindowOf(op).channels_last) return {};
      return Join(Rebuild(op, {{"x", Nhwc(operands[0])}, {"channels_last", true}}));
    }
    if (op.Has(kIsConvolutionGradient)) return ConvertGradient(op);
    if (op.Is(kReshape)) return ConvertReshape(op);
    const auto grouped =
        std::ranges::find_if(operands, [&](Value operand) { return grouped_.contains(operand); });
    if (grouped != operands.end()) return ConvertGrouped(op, *grouped);
    if (op.Is(kTranspose) && !reads_region) return ConvertResampling(op);
    if (!reads_region) return {};
    if (op.Is(kTranspose)) return Reorder(Nhwc(operands[0]), Permute(kToNchw, AxesOf(op)));
    if (op.fusion_kind() == FusionKind::kReduction) return ConvertReduction(op);
    if (op.result().rank() != 4) return {};

    if (op.Is(kSlice) || op.Is(kPad) || op.Is(kBroadcastTo)) {
      // Each of their lists has one entry for each axis.
      NamedArguments changes = {{"x", Nhwc(operands[0])}};
      for (const auto& [name, argument] : op.named_arguments()) {
        if (argument.Is<Ints>()) changes.emplace_back(name, Permute(argument.sizes(), kToNhwc));
      }
      return Join(Rebuild(op, changes));
    }
    if (!op.Is(kConcat) && (!op.Has(kElementwise) || op.Has(kRandom))) return {};
    Values converted;
    for (Value operand : operands) converted.push_back(Nhwc(operand));
    return Join(op.Is(kConcat) ? Concat(converted, kToNchw[AxisOf(op)])
                               : Recreate(op, converted, op.module()).result());
  }

  // A group norm sees an image as [N, groups, channels, pixels] or as [N, groups, all the rest],
  // and attention sees it as [N, channels, pixels]. Such a view stays in the region.
  Value ConvertReshape(const Op& op) {
    const Value x = op.operand(0);
    const Sizes& shape = op.result().sizes();
    if (const auto found = grouped_.find(x); found != grouped_.end()) {
      if (Same(shape, Permute(found->second.sizes(), kToNchw))) return Join(found->second);
    }
    const Op* transpose = x.ProducerIf(kTranspose);
    if (transpose != nullptr && AxesOf(*transpose) == Ints{0, 2, 1} && shape.size() == 4 &&
        !region_.empty() && Same(shape[0], x.dim(0)) && Same(shape[1], x.dim(1))) {
      return Join(Reshape(transpose->operand(0), Permute(shape, kToNhwc)));
    }
    const auto& known = region_.contains(x) ? region_ : grouped_;
    if (const auto found = known.find(x);
        found != known.end() && IsGrouping(shape, found->second)) {
      grouped_[op.result()] = Value(found->second);
    }
    return {};
  }

  static bool IsGrouping(const Sizes& shape, Value nhwc) {
    const Size pixels = nhwc.dim(1) * nhwc.dim(2);
    return (shape.size() == 3 || (shape.size() == 4 && Same(shape[3], pixels))) &&
           !Same(pixels, 1) && !nhwc.is_empty() && Same(shape[0], nhwc.dim(0)) &&
           shape[1].is_static() && nhwc.dim(3).is_static() && nhwc.size(3) % shape[1].hint() == 0;
  }

  Value ConvertGrouped(const Op& op, Value view) {
    const Value image = grouped_.at(view);
    const Sizes nchw = Permute(image.sizes(), kToNchw);
    const int64_t last = view.rank() - 1;
    // The view of one pixel.
    const auto of_channels = [&](Size batch) {
      Sizes shape = {batch, view.dim(1), nchw[1] / view.dim(1), 1};
      shape.resize(view.rank());
      return shape;
    };
    if (op.Is(kTranspose) && AxesOf(op) == Ints{0, 2, 1} && Same(view.dim(1), nchw[1]))
      return Reshape(image, op.result().sizes());
    if (op.fusion_kind() == FusionKind::kReduction && Contains(AxesOf(op), last) &&
        !IsHalf(view.dtype())) {
      const ScalarOp combine = op.def().scalar_op;
      return Reduce(combine, Reshape(Reduce(combine, image, {1, 2}), of_channels(nchw[0])),
                    AxesOf(op), KeepsDims(op));
    }
    const auto suits = [&](Value x) {
      return x.rank() == 0 || Same(x.sizes(), view.sizes()) || Same(x.dim(-1), 1);
    };
    if (!IsElementwisePrimitive(op) || op.Has(kRandom) ||
        !Same(op.result().sizes(), view.sizes()) || !std::ranges::all_of(op.operands(), suits)) {
      return {};
    }
    Values converted;
    for (Value x : op.operands()) {
      const auto found = grouped_.find(x);
      if (found != grouped_.end() && Same(found->second.sizes(), image.sizes())) {
        converted.push_back(found->second);
      } else if (Same(x.sizes(), view.sizes())) {
        converted.push_back(Nhwc(Reshape(x, nchw)));
      } else {
        converted.push_back(ForEachChannel(x, of_channels(x.rank() == view.rank() ? x.dim(0) : 1)));
      }
    }
    const Value result = Recreate(op, converted, op.module()).result();
    const Value replacement = Reshape(Reorder(result, kToNchw), view.sizes());
    grouped_[replacement] = result;
    return replacement;
  }

  // As [N, 1, 1, C]. A broadcast would fuse with its reader, and cut its vectors to one group's
  // length.
  static Value ForEachChannel(Value x, const Sizes& shape) {
    if (Same(x.numel(), 1)) return Reshape(x, {});
    const int64_t group_size = shape[2].hint();
    const int64_t channels = shape[1].hint() * group_size;
    if (Same(x.numel(), NumElements(shape))) return Reshape(x, {shape[0], 1, 1, channels});
    Ints sources = Iota(channels);
    const bool varies_within = shape.size() == 4 && x.rank() >= 2 && !Same(x.dim(-2), 1);
    if (varies_within || !Same(x.numel(), shape[0] * shape[1]))
      return Reshape(BroadcastTo(x, shape), {shape[0], 1, 1, channels});
    for (int64_t& source : sources) source /= group_size;
    const Value groups = Constant(x.module(), Tensor::FromInts({DType::kI64, {channels}}, sources));
    return Reshape(Reorder(Gather(Reshape(x, {shape[0], shape[1]}), {groups}, {1}), {1, 0}),
                   {shape[0], 1, 1, channels});
  }

  // A gather along one axis puts that axis first, and `transpose` puts it back.
  Value ConvertResampling(const Op& transpose) {
    const Op* gather = transpose.operand(0).ProducerIf(kGather);
    if (gather == nullptr || gather->num_operands() != 2 || gather->operand(1).rank() != 1 ||
        !region_.contains(gather->operand(0))) {
      return {};
    }
    // An image that only grows on its way out is better transposed while it is small.
    if (!before_convolutions_.contains(&transpose) &&
        EstimatedElements(gather->result()) > EstimatedElements(gather->operand(0))) {
      return {};
    }
    const auto putting_back = [](int64_t axis) {
      Ints order = {1, 2, 3};
      order.insert(order.begin() + axis, 0);
      return order;
    };
    const int64_t axis = AxesOf(*gather)[0];
    if (AxesOf(transpose) != putting_back(axis)) return {};
    const Value gathered =
        Rebuild(*gather, {{"x", Nhwc(gather->operand(0))}, {"axes", Ints{kToNchw[axis]}}});
    return Join(Transpose(gathered, putting_back(kToNchw[axis])));
  }

  Value ConvertGradient(const Op& op) {
    const Conv2dView convolution = Conv2dOf(op);
    if (convolution.window.channels_last) return {};
    NamedArguments changes = {{"grad", Nhwc(convolution.y)}, {"channels_last", true}};
    if (convolution.direction == Conv2dView::kBackwardFilter) {
      changes.emplace_back("x", Nhwc(convolution.x));
      return Rebuild(op, changes);
    }
    changes.emplace_back("shape", Permute(op.result().sizes(), kToNhwc));
    return Join(Rebuild(op, changes));
  }

  Value ConvertReduction(const Op& op) {
    const Ints& axes = AxesOf(op);
    const bool keep_dims = KeepsDims(op);
    const Value reduced =
        Reduce(op.def().scalar_op, Nhwc(op.operand(0)), Permute(kToNchw, axes), keep_dims);
    if (keep_dims) return Join(reduced);
    Ints kept = kToNhwc;
    std::erase_if(kept, [&](int64_t axis) { return Contains(axes, axis); });
    Ints order = Iota(std::ssize(kept));
    std::ranges::sort(order, {}, [&](int64_t position) { return kept[position]; });
    return Reorder(reduced, order);
  }

  // What a program itself computes channels-last starts a region too, once it has a convolution.
  void JoinIfTransposed(Value x) {
    const Op* transpose = x.ProducerIf(kTranspose);
    if (transpose != nullptr && AxesOf(*transpose) == kToNchw && !region_.empty()) {
      region_.try_emplace(x, transpose->operand(0));
    }
  }

  // Adds `nhwc` to the region, and returns it as NCHW.
  Value Join(Value nhwc) {
    Value nchw = Reorder(nhwc, kToNchw);
    // The two must differ even where the layouts coincide, or `nhwc` would be converted again.
    if (nchw == nhwc) nchw = Identity(nhwc);
    region_[nchw] = nhwc;
    return nchw;
  }

  // `x` has at most four axes, and stands for its broadcast to NCHW.
  Value Nhwc(Value x) {
    if (const auto found = region_.find(x); found != region_.end()) return found->second;
    if (x.rank() == 0) return x;
    Value& entry = entries_[x];
    if (entry) return entry;
    if (const Op* transpose = x.ProducerIf(kTranspose); transpose != nullptr && x.rank() == 4) {
      return entry = Reorder(transpose->operand(0), Permute(AxesOf(*transpose), kToNhwc));
    }
    const Op* broadcast = x.ProducerIf(kBroadcastTo);
    const Value source = broadcast == nullptr ? x : broadcast->operand(0);
    const Sizes shape = WithFourAxes(source);
    const Value moved = KeepsOrder(shape, kToNhwc) ? Reshape(source, Permute(shape, kToNhwc))
                                                   : Transpose(Reshape(source, shape), kToNhwc);
    return entry = BroadcastTo(moved, Permute(WithFourAxes(x), kToNhwc));
  }

  static Sizes WithFourAxes(Value x) {
    Sizes shape = x.sizes();
    shape.insert(shape.begin(), 4 - x.rank(), 1);
    return shape;
  }

  // The NHWC form of each NCHW value that the regions make, and of each that they read.
  absl::flat_hash_map<Value, Value> region_;
  absl::flat_hash_map<Value, Value> entries_;
  // The NHWC image behind each view that `ConvertReshape` keeps.
  absl::flat_hash_map<Value, Value> grouped_;
  absl::flat_hash_set<const Op*> before_convolutions_;
};

const bool kRegistered = RegisterPass(
    {.name = "ChannelsLast",
     .kind = PassKind::kProgram,
     .description = "Computes each region of convolutions in NHWC, transposing only at its ends.",
     .run = [](Module& module, const PassContext&) { return Converter().Run(module); }});

}  // namespace
}  // namespace frit::passes
