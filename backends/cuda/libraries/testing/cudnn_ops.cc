#include "frit/backends/cuda/libraries/testing/cudnn_ops.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "frit/backends/cuda/libraries/cudnn.h"
#include "frit/backends/cuda/libraries/testing/doubles.h"
#include "frit/ir/error.h"
#include "frit/ir/tensor/elements.h"
#include "frit/ir/tensor/random.h"
#include "frit/ir/tensor/tensor.h"

namespace frit::cuda::cudnn_double {
namespace {

using Name = Object::Name;

class GraphRun {
 public:
  GraphRun(const Engine& engine, const Pointers& pointers, const Numbers& numbers)
      : engine_(engine), pointers_(pointers), numbers_(numbers) {}

  void Run(const Object& op) {
    op_ = &op;
    switch (op.type) {
      case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
        return Convolve(
            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, 2,
            {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
             CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y});
      case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR:
        return Convolve(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC, 0,
                        {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
                         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
                         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY});
      case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR:
        return Convolve(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC, 1,
                        {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
                         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
                         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY});
      case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
        return Multiply();
      case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
        return Reduce();
      case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR:
        return Transpose();
      case CUDNN_BACKEND_OPERATION_RNG_DESCRIPTOR:
        return Draw();
      default:
        return Pointwise();
    }
  }

 private:
  int64_t IdOf(Name name) const {
    return op_->Part(name).One<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID);
  }
  bool IsVirtual(Name name) const { return op_->Part(name).Has(CUDNN_ATTR_TENSOR_IS_VIRTUAL); }
  Array Zeros(Name name) const { return {LayoutOf(op_->Part(name)).shape}; }

  void* AddressOf(Name name) const {
    void* address = pointers_.at(IdOf(name));
    const Object& tensor = op_->Part(name);
    Require(reinterpret_cast<uintptr_t>(address) %
                    tensor.One<int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT) ==
                0,
            "a tensor is less aligned than its descriptor says");
    return address;
  }

  Array Read(Name name) const {
    if (numbers_.contains(IdOf(name))) return {{1, 1, 1, 1}, {numbers_.at(IdOf(name))}};
    return IsVirtual(name) ? virtuals_.at(IdOf(name))
                           : LayoutOf(op_->Part(name)).Load(AddressOf(name));
  }

  void Write(Name name, Array array) {
    if (!IsVirtual(name)) return LayoutOf(op_->Part(name)).Store(array, AddressOf(name));
    // Tensor cores take their factors as halves.
    if (const DType dtype = LayoutOf(op_->Part(name)).dtype; IsHalf(dtype)) {
      array.values = Tensor::FromDoubles({dtype, array.shape}, array.values).ToDoubles();
    }
    virtuals_.emplace(IdOf(name), std::move(array));
  }

  // `names` are the image's, the filter's and the output's. One of them is the result.
  void Convolve(Name descriptor, size_t result, const std::array<Name, 3>& names) {
    const Object& convolution = op_->Part(descriptor);
    Require(convolution.One<cudnnConvolutionMode_t>(CUDNN_ATTR_CONVOLUTION_CONV_MODE) ==
                CUDNN_CROSS_CORRELATION,
            "the filter would be flipped");
    const Ints stride = convolution.List<int64_t>(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES);
    const Ints dilation = convolution.List<int64_t>(CUDNN_ATTR_CONVOLUTION_DILATIONS);
    const Ints pad = convolution.List<int64_t>(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS);
    std::vector<Array> arrays;
    for (size_t index = 0; index < 3; ++index) {
      arrays.push_back(index == result ? Zeros(names[index]) : Read(names[index]));
      const bool is_single = LayoutOf(op_->Part(names[index])).dtype == DType::kF32;
      if (engine_.rounds_to_tf32 && is_single) RoundToTf32(arrays.back().values);
    }
    Array& x = arrays[0];
    Array& w = arrays[1];
    Array& y = arrays[2];
    const int64_t group_outputs = y.shape[1] / (x.shape[1] / w.shape[1]);
    ForEachIndex(y.shape, [&](int64_t n, int64_t k, int64_t p, int64_t q) {
      ForEachIndex(
          {1, w.shape[1], w.shape[2], w.shape[3]}, [&](int64_t, int64_t c, int64_t r, int64_t s) {
            const int64_t row = p * stride[0] + r * dilation[0] - pad[0];
            const int64_t column = q * stride[1] + s * dilation[1] - pad[1];
            if (row < 0 || row >= x.shape[2] || column < 0 || column >= x.shape[3]) return;
            double* const terms[] = {&x(n, k / group_outputs * w.shape[1] + c, row, column),
                                     &w(k, c, r, s), &y(n, k, p, q)};
            *terms[result] += *terms[(result + 1) % 3] * *terms[(result + 2) % 3];
          });
    });
    Write(names[result], std::move(arrays[result]));
  }

  // Consecutive heads of the first factor may share one of the second.
  void Multiply() {
    Array x = Read(CUDNN_ATTR_OPERATION_MATMUL_ADESC);
    Array y = Read(CUDNN_ATTR_OPERATION_MATMUL_BDESC);
    Array product = Zeros(CUDNN_ATTR_OPERATION_MATMUL_CDESC);
    Require(x.shape[3] == y.shape[2], "the factors do not fit");
    for (const auto& [name, whole] :
         {std::pair(CUDNN_ATTR_OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC, x.shape[2]),
          {CUDNN_ATTR_OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC, y.shape[3]},
          {CUDNN_ATTR_OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC, x.shape[3]}}) {
      Require(!op_->Has(name) ||
                  Read(name).values == std::vector(x.shape[0], static_cast<double>(whole)),
              "the double takes only whole matrices");
    }
    ForEachIndex(product.shape, [&](int64_t n, int64_t h, int64_t row, int64_t column) {
      for (int64_t k = 0; k < x.shape[3]; ++k) {
        product(n, h, row, column) +=
            x(n, h, row, k) * y(n, h * y.shape[1] / x.shape[1], k, column);
      }
    });
    Write(CUDNN_ATTR_OPERATION_MATMUL_CDESC, std::move(product));
  }

  // As in the flash kernel, a row of -Inf has a finite maximum, and then weights of zero.
  void Reduce() {
    const bool is_max =
        op_->Part(CUDNN_ATTR_OPERATION_REDUCTION_DESC)
            .One<cudnnReduceTensorOp_t>(CUDNN_ATTR_REDUCTION_OPERATOR) == CUDNN_REDUCE_TENSOR_MAX;
    Array x = Read(CUDNN_ATTR_OPERATION_REDUCTION_XDESC);
    Array result = Zeros(CUDNN_ATTR_OPERATION_REDUCTION_YDESC);
    std::ranges::fill(result.values, is_max ? -1e300 : 1e-300);
    ForEachIndex(x.shape, [&](int64_t n, int64_t h, int64_t row, int64_t column) {
      // Consecutive heads may be summed.
      double& total = result(n, h * result.shape[1] / x.shape[1], row, column);
      total = is_max ? std::fmax(total, x(n, h, row, column)) : total + x(n, h, row, column);
    });
    Write(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, std::move(result));
  }

  // Frit's only reshape swaps the last two axes and their strides.
  void Transpose() {
    const Strided from = LayoutOf(op_->Part(CUDNN_ATTR_OPERATION_RESHAPE_XDESC));
    const Strided to = LayoutOf(op_->Part(CUDNN_ATTR_OPERATION_RESHAPE_YDESC));
    Require(to.shape == Permute(from.shape, {0, 1, 3, 2}) &&
                to.strides == Permute(from.strides, {0, 1, 3, 2}),
            "the double lacks this reshape");
    Array x = Read(CUDNN_ATTR_OPERATION_RESHAPE_XDESC);
    Array y{to.shape};
    ForEachIndex(y.shape, [&](int64_t n, int64_t h, int64_t row, int64_t column) {
      y(n, h, row, column) = x(n, h, column, row);
    });
    Write(CUDNN_ATTR_OPERATION_RESHAPE_YDESC, std::move(y));
  }

  // Like the library's, its draws are not those of the attention op's decomposition.
  void Draw() {
    const auto word = [&](Name name) { return *static_cast<const uint64_t*>(AddressOf(name)); };
    const auto share = op_->Part(CUDNN_ATTR_OPERATION_RNG_DESC)
                           .One<double>(CUDNN_ATTR_RNG_BERNOULLI_DIST_PROBABILITY);
    Array ones = Zeros(CUDNN_ATTR_OPERATION_RNG_YDESC);
    for (size_t position = 0; position < ones.values.size(); ++position) {
      ones.values[position] =
          UniformRandomAt(word(CUDNN_ATTR_OPERATION_RNG_SEED),
                          word(CUDNN_ATTR_OPERATION_RNG_OFFSET_DESC), position) < share
              ? 1
              : 0;
    }
    Write(CUDNN_ATTR_OPERATION_RNG_YDESC, std::move(ones));
  }

  double Apply(const Object& function, double x, double b, double t) const {
    switch (function.One<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE)) {
      case CUDNN_POINTWISE_ADD:
        return x + b;
      case CUDNN_POINTWISE_SUB:
        return x - b;
      case CUDNN_POINTWISE_MUL:
        return x * b;
      case CUDNN_POINTWISE_DIV:
        return x / b;
      case CUDNN_POINTWISE_EXP:
        return std::exp(x);
      case CUDNN_POINTWISE_LOG:
        return std::log(x);
      case CUDNN_POINTWISE_CMP_GE:
        return x >= b ? 1 : 0;
      case CUDNN_POINTWISE_CMP_LT:
        return x < b ? 1 : 0;
      case CUDNN_POINTWISE_LOGICAL_AND:
        return x != 0 && b != 0 ? 1 : 0;
      case CUDNN_POINTWISE_IDENTITY:
        return x;
      case CUDNN_POINTWISE_BINARY_SELECT:
        return t != 0 ? x : b;
      case CUDNN_POINTWISE_RELU_FWD:
        return engine_.relu_drops_nan ? std::fmax(x, 0) : std::max(x, 0.0);
      default:
        Unsupported("the double lacks this pointwise mode");
    }
  }

  void Pointwise() {
    const Object& function = op_->Part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
    const auto operand = [&](Name name) {
      return op_->Has(name) ? Read(name) : Array{{1, 1, 1, 1}};
    };
    Array x = operand(CUDNN_ATTR_OPERATION_POINTWISE_XDESC);
    Array b = operand(CUDNN_ATTR_OPERATION_POINTWISE_BDESC);
    Array t = operand(CUDNN_ATTR_OPERATION_POINTWISE_TDESC);
    Array y = Zeros(CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
    ForEachIndex(y.shape, [&](auto... at) {
      y(at...) = function.Has(CUDNN_ATTR_POINTWISE_AXIS)
                     ? static_cast<double>(
                           Ints{at...}.at(function.One<int64_t>(CUDNN_ATTR_POINTWISE_AXIS)))
                     : Apply(function, x(at...), b(at...), t(at...));
    });
    Write(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, std::move(y));
  }

  Engine engine_;
  const Pointers& pointers_;
  const Numbers& numbers_;
  std::map<int64_t, Array> virtuals_;
  const Object* op_ = nullptr;
};

int64_t ByteOffset(const Strided& layout, int64_t a, int64_t b, int64_t c, int64_t d) {
  const Ints& strides = layout.strides;
  return (a * strides[0] + b * strides[1] + c * strides[2] + d * strides[3]) *
         ByteWidth(layout.dtype);
}

}  // namespace

double& Array::operator()(int64_t a, int64_t b, int64_t c, int64_t d) {
  const int64_t at[] = {a, b, c, d};
  int64_t position = 0;
  for (size_t axis = 0; axis < 4; ++axis) {
    position = position * shape[axis] + (shape[axis] == 1 ? 0 : at[axis]);
  }
  return values.at(position);
}

Array Strided::Load(const void* data) const {
  Array array{shape};
  ForEachIndex(shape, [&](auto... at) {
    LoadElements(dtype, static_cast<const std::byte*>(data) + ByteOffset(*this, at...), 1,
                 &array(at...));
  });
  return array;
}

void Strided::Store(const Array& array, void* data) const {
  Require(array.shape == shape, "the result has another shape");
  const double* next = array.values.data();
  ForEachIndex(shape, [&](auto... at) {
    StoreElements(next++, 1, dtype, static_cast<std::byte*>(data) + ByteOffset(*this, at...));
  });
}

DType DTypeOf(cudnnDataType_t type) {
  for (DType dtype :
       {DType::kBool, DType::kI32, DType::kI64, DType::kF16, DType::kBF16, DType::kF32}) {
    if (CudnnType(dtype) == type) return dtype;
  }
  return DType::kF64;
}

Strided LayoutOf(const Object& tensor) {
  return {DTypeOf(tensor.One<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE)),
          tensor.List<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS),
          tensor.List<int64_t>(CUDNN_ATTR_TENSOR_STRIDES)};
}

Numbers NumbersOf(const Object& graph, const Pointers& pointers) {
  Numbers numbers;
  for (const Object* op : graph.List<const Object*>(CUDNN_ATTR_OPERATIONGRAPH_OPS)) {
    const Name name = CUDNN_ATTR_OPERATION_POINTWISE_BDESC;
    if (!op->Has(name) || !op->Part(name).Has(CUDNN_ATTR_TENSOR_IS_BY_VALUE)) continue;
    const auto id = op->Part(name).One<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID);
    numbers[id] = *static_cast<const float*>(pointers.at(id));
  }
  return numbers;
}

void RunGraph(const Object& graph, const Engine& engine, const Pointers& pointers,
              const Numbers& numbers) {
  GraphRun run(engine, pointers, numbers);
  for (const Object* op : graph.List<const Object*>(CUDNN_ATTR_OPERATIONGRAPH_OPS)) run.Run(*op);
}

}  // namespace frit::cuda::cudnn_double
