#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "frit/ir/core/module.h"

// The primitives, by name and as functions that add one at the module's insertion point. They
// promote no dtypes: that is the composites' job. Elementwise operands broadcast as in NumPy.
// The functions take negative axes; the ops themselves hold them normalised.
namespace frit {

// Adds any op of one result. The arguments are in the schema's order.
Value Call(Module& module, std::string_view op_name, Arguments leading);

// ---- Sources, state and effects ----

inline constexpr std::string_view kConstant = "constant";
inline constexpr std::string_view kParameter = "parameter";
inline constexpr std::string_view kFillConstant = "fill_constant";
inline constexpr std::string_view kArange = "arange";
inline constexpr std::string_view kSizeValue = "size_value";
inline constexpr std::string_view kUniformRandom = "uniform_random";
inline constexpr std::string_view kAssign = "assign";
inline constexpr std::string_view kAssert = "assert";

Value Constant(Module& module, Tensor value);
// A weight or a buffer. Tied weights are one parameter with several names.
Value Parameter(Module& module, Strings names, Tensor value, bool trainable);
Value Fill(Module& module, const Sizes& shape, Scalar value, DType dtype);
// A rank-0 fill of `like`'s dtype.
Value ScalarLike(Value like, Scalar value);
// The i64 values 0, 1, ..., size - 1.
Value Arange(Module& module, Size size);
// The size as a tensor of rank 0. For a plain integer that is a fill.
Value SizeValue(Module& module, Size size, DType dtype = DType::kI64);
// The value of one integer as a size, which later ops may have in their shapes. It is a new symbol,
// from `least` to `most`, and works only in a module's body. docs/shapes.md says how such a program
// runs.
Size ReadSize(Value value, int64_t least = -kMaxElements, Size most = kMaxElements);
// f32 in [0, 1). Within a run, equal streams give equal numbers; None picks an unused one.
Value UniformRandom(Module& module, const Sizes& shape, Argument stream = {});
// The parameter holds `value` from the next run on.
void Assign(Value parameter, Value value);
// The run fails unless every element is true.
void Assert(Value condition, std::string message);

// The number in every element of `value`, cast to its dtype, if it is a fill or a view of one.
std::optional<Scalar> FillValueOf(Value value);

// ---- Elementwise ----

inline constexpr std::string_view kIdentity = "identity";
inline constexpr std::string_view kCast = "cast";
inline constexpr std::string_view kSelect = "select";
inline constexpr std::string_view kAdd = "elementwise_add";
inline constexpr std::string_view kSubtract = "subtract";
inline constexpr std::string_view kMultiply = "elementwise_mul";
inline constexpr std::string_view kDivide = "divide";
inline constexpr std::string_view kMax = "max";
inline constexpr std::string_view kMin = "min";

// A value, or a number that takes the dtype of the value beside it.
class Operand {
 public:
  Operand(Value value) : value_(value) {}
  Operand(Scalar number) : number_(number) {}
  Operand(Size size) : size_(size) {}
  template <typename T>
    requires std::is_arithmetic_v<T>
  Operand(T number) : number_(number) {}

  Value Beside(const Operand& other) const;

 private:
  Value value_;
  Scalar number_;
  std::optional<Size> size_;
};

// The primitive that computes `op`.
Value Unary(ScalarOp op, Value x);
Value Binary(ScalarOp op, const Operand& x, const Operand& y);

Value Identity(Value x);
// Adds nothing if `x` has the dtype already.
Value Cast(Value x, DType dtype);
Value Select(Value condition, const Operand& if_true, const Operand& if_false);

inline Value operator-(Value x) { return Unary(ScalarOp::kNegate, x); }
inline Value operator~(Value x) { return Unary(ScalarOp::kNot, x); }
inline Value Abs(Value x) { return Unary(ScalarOp::kAbs, x); }
inline Value Floor(Value x) { return Unary(ScalarOp::kFloor, x); }
inline Value Sqrt(Value x) { return Unary(ScalarOp::kSqrt, x); }
inline Value Exp(Value x) { return Unary(ScalarOp::kExp, x); }
inline Value Log(Value x) { return Unary(ScalarOp::kLog, x); }
inline Value Tanh(Value x) { return Unary(ScalarOp::kTanh, x); }
inline Value Erf(Value x) { return Unary(ScalarOp::kErf, x); }

inline Value operator+(Operand x, Operand y) { return Binary(ScalarOp::kAdd, x, y); }
inline Value operator-(Operand x, Operand y) { return Binary(ScalarOp::kSubtract, x, y); }
inline Value operator*(Operand x, Operand y) { return Binary(ScalarOp::kMultiply, x, y); }
// Integers truncate, and x / 0 is 0.
inline Value operator/(Operand x, Operand y) { return Binary(ScalarOp::kDivide, x, y); }
// Has the sign of x. For integers, x % 0 is x.
inline Value operator%(Operand x, Operand y) { return Binary(ScalarOp::kMod, x, y); }
inline Value operator&(Operand x, Operand y) { return Binary(ScalarOp::kAnd, x, y); }
inline Value operator|(Operand x, Operand y) { return Binary(ScalarOp::kOr, x, y); }
inline Value operator^(Operand x, Operand y) { return Binary(ScalarOp::kXor, x, y); }
// A NaN in either operand is the result.
inline Value Max(Operand x, Operand y) { return Binary(ScalarOp::kMax, x, y); }
inline Value Min(Operand x, Operand y) { return Binary(ScalarOp::kMin, x, y); }
inline Value Pow(Operand x, Operand y) { return Binary(ScalarOp::kPow, x, y); }
inline Value Equal(Operand x, Operand y) { return Binary(ScalarOp::kEqual, x, y); }
inline Value NotEqual(Operand x, Operand y) { return Binary(ScalarOp::kNotEqual, x, y); }
inline Value Less(Operand x, Operand y) { return Binary(ScalarOp::kLess, x, y); }
inline Value LessEqual(Operand x, Operand y) { return Binary(ScalarOp::kLessEqual, x, y); }
inline Value Greater(Operand x, Operand y) { return Binary(ScalarOp::kGreater, x, y); }
inline Value GreaterEqual(Operand x, Operand y) { return Binary(ScalarOp::kGreaterEqual, x, y); }

// ---- Moving elements ----

inline constexpr std::string_view kReshape = "reshape";
inline constexpr std::string_view kTranspose = "transpose";
inline constexpr std::string_view kBroadcastTo = "broadcast_to";
inline constexpr std::string_view kSlice = "slice";
inline constexpr std::string_view kConcat = "concat";
inline constexpr std::string_view kPad = "pad";

// These two add nothing if `x` has the shape already.
Value Reshape(Value x, const Sizes& shape);
Value BroadcastTo(Value x, const Sizes& shape);
// Result axis i is x's axis `axes[i]`.
Value Transpose(Value x, Ints axes);
Value SwapAxes(Value x, int64_t first, int64_t second);
// Result element i is x[starts + i * steps], with one entry for each axis. Steps may be negative.
Value Slice(Value x, const Sizes& starts, const Sizes& sizes, Ints steps);
Value SliceAxis(Value x, int64_t axis, Size start, Size size, int64_t step = 1);
Value Concat(Values xs, int64_t axis);
// One amount for each axis, none negative.
Value Pad(Value x, const Sizes& before, const Sizes& after, Scalar value);

// Where the result of a `kMovesElements` primitive lies in its operand, assuming that the operand
// is dense. It pins.
struct StridedView {
  Ints strides;
  int64_t offset = 0;
};
StridedView ViewOfOperand(const Op& op);

// ---- Indexing by data. An index outside [0, size) fails the run. ----

inline constexpr std::string_view kGather = "gather";
inline constexpr std::string_view kScatter = "scatter";
inline constexpr std::string_view kArgsort = "argsort";

// `indices[k]` picks along `axes[k]`. The result's axes are those of the indices, which the
// function broadcasts to one i64 shape, and then x's other axes.
Value Gather(Value x, Values indices, Ints axes);
// The reverse: x with `updates`, shaped as a gather's result, combined into it in row-major
// order. `combine` is "assign", "add", "mul", "max" or "min".
Value Scatter(Value x, Values indices, Ints axes, Value updates, std::string_view combine);
// Stable. NaN is the largest value.
Value Argsort(Value x, int64_t axis, bool descending);

// ---- Reductions. The result has x's dtype, and an empty `axes` reduces nothing. ----

inline constexpr std::string_view kReduceSum = "reduce_sum";
inline constexpr std::string_view kCumsum = "cumsum";
inline constexpr bool kKeepDims = true;

// `combine` is kAdd, kMultiply, kMax or kMin.
Value Reduce(ScalarOp combine, Value x, Ints axes, bool keep_dims = false);
Value ReduceSum(Value x, Ints axes, bool keep_dims = false);
Value ReduceMax(Value x, Ints axes, bool keep_dims = false);
Value ReduceMin(Value x, Ints axes, bool keep_dims = false);
Value Cumsum(Value x, int64_t axis);
// What a reduction of no elements gives.
Scalar ReductionIdentity(ScalarOp combine, DType dtype);

// ---- Contractions ----

inline constexpr std::string_view kMatmul = "matmul";
inline constexpr std::string_view kConv2d = "conv2d";
inline constexpr std::string_view kPool2d = "pool2d";

// alpha * x * y over the last two axes. The axes before those broadcast, in a graph too.
Value Matmul(Value x, Value y, bool transpose_x = false, bool transpose_y = false,
             double alpha = 1);

// How a window slides over an image. Each list is {height, width}.
struct Window {
  Ints size;
  Ints stride = {1, 1};
  Ints pad_before = {0, 0};
  Ints pad_after = {0, 0};
  Ints dilation = {1, 1};
  // NHWC in place of NCHW, for the image and the result.
  bool channels_last = false;
};
// Of a conv2d, a pool2d, or another op with their parameters.
Window WindowOf(const Op& op);

// `weight` is [out channels, in channels / groups, height, width] in either layout, and gives the
// window its size. Padding is zeros.
Value Conv2d(Value x, Value weight, const Window& window, int64_t groups = 1);
// `combine` is kMax or kAdd. Padding takes no part.
Value Pool2d(ScalarOp combine, Value x, const Window& window);

// ---- Control flow ----

// if(condition, operands) has two blocks, then and else, that each take the operands.
inline constexpr std::string_view kIf = "if";
// loop(carried, invariants) has two blocks that each take both lists. While the first returns
// true, the second gives the next carried values. The results are the last of those.
inline constexpr std::string_view kLoop = "loop";

}  // namespace frit
