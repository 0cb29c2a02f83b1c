#pragma once

#include <cudnn.h>

#include <cstring>
#include <map>
#include <vector>

#include "frit/ir/tensor/shape.h"

// What the graphs of cuDNN's double compute.
namespace frit::cuda::cudnn_double {

// Any descriptor of the graph API. Reading an attribute that it lacks throws.
struct Object {
  using Name = cudnnBackendAttributeName_t;

  cudnnBackendDescriptorType_t type;
  bool is_finalized = false;
  std::map<Name, std::vector<std::byte>> attributes;

  bool Has(Name name) const { return attributes.contains(name); }
  template <typename T>
  std::vector<T> List(Name name) const {
    const std::vector<std::byte>& bytes = attributes.at(name);
    std::vector<T> values(bytes.size() / sizeof(T));  // NOLINT(bugprone-sizeof-expression)
    std::memcpy(static_cast<void*>(values.data()), bytes.data(), bytes.size());
    return values;
  }
  template <typename T>
  T One(Name name) const {
    return List<T>(name).at(0);
  }
  const Object& Part(Name name) const { return *One<const Object*>(name); }
};

// Four axes, in memory or not.
struct Array {
  Shape shape;
  std::vector<double> values = std::vector<double>(NumElements(shape));

  // An axis of one element broadcasts.
  double& operator()(int64_t a, int64_t b, int64_t c, int64_t d);
};

struct Strided {
  DType dtype;
  Shape shape;
  Ints strides;

  Array Load(const void* data) const;
  void Store(const Array& array, void* data) const;
};

DType DTypeOf(cudnnDataType_t type);
Strided LayoutOf(const Object& tensor);

// The flaws of the double's engines, which are those that real ones may have.
struct Engine {
  bool rounds_to_tf32 = false;
  bool relu_drops_nan = false;
};

// Both are by the tensors' ids.
using Pointers = std::map<int64_t, void*>;
using Numbers = std::map<int64_t, float>;

// The tensors that are passed by value, which the library reads during the call.
Numbers NumbersOf(const Object& graph, const Pointers& pointers);
// Throws if the graph is not valid.
void RunGraph(const Object& graph, const Engine& engine, const Pointers& pointers,
              const Numbers& numbers);

template <typename Visit>
void ForEachIndex(const Shape& shape, Visit visit) {
  for (int64_t a = 0; a < shape.at(0); ++a) {
    for (int64_t b = 0; b < shape.at(1); ++b) {
      for (int64_t c = 0; c < shape.at(2); ++c) {
        for (int64_t d = 0; d < shape.at(3); ++d) visit(a, b, c, d);
      }
    }
  }
}

}  // namespace frit::cuda::cudnn_double
