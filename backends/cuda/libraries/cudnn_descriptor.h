#pragma once

#include <string>
#include <vector>

#include "frit/backends/cuda/libraries/cudnn.h"

namespace frit::cuda {

// An object of cuDNN's graph API. It keeps alive the objects that its attributes refer to.
class Descriptor {
 public:
  using Name = cudnnBackendAttributeName_t;

  explicit Descriptor(cudnnBackendDescriptorType_t type);
  cudnnBackendDescriptor_t get() const { return state_->descriptor; }
  // Equal for descriptors that were given equal attributes.
  const std::string& key() const { return state_->key; }

  template <typename T>
  Descriptor& Set(Name name, cudnnBackendAttributeType_t type, const T& value) {
    return SetElements(name, type, &value, 1, sizeof(T));
  }
  Descriptor& Set(Name name, const Ints& values) {
    return SetElements(name, CUDNN_TYPE_INT64, values.data(), values.size(), sizeof(int64_t));
  }
  Descriptor& Set(Name name, const std::vector<void*>& pointers) {
    return SetElements(name, CUDNN_TYPE_VOID_PTR, pointers.data(), pointers.size(), sizeof(void*));
  }
  Descriptor& SetText(Name name, const std::string& text) {
    return SetElements(name, CUDNN_TYPE_CHAR, text.c_str(), text.size() + 1, 0);
  }
  Descriptor& Set(Name name, const std::vector<Descriptor>& parts);
  Descriptor& Set(Name name, const Descriptor& part) { return Set(name, std::vector{part}); }

  Descriptor& Finalize();
  // Empty, or else why the library declined. It throws only if memory ran out.
  std::string TryToFinalize();

  template <typename T>
  std::vector<T> Get(Name name, cudnnBackendAttributeType_t type, int64_t most) const {
    std::vector<T> values(most);
    values.resize(GetElements(name, type, values.data(), most));
    return values;
  }
  std::string GetText(Name name) const;
  std::vector<Descriptor> Get(Name name, cudnnBackendDescriptorType_t type) const;

 private:
  struct State {
    ~State();
    cudnnBackendDescriptor_t descriptor = nullptr;
    std::string key;
    std::vector<Descriptor> parts;
  };

  Descriptor& SetElements(Name name, cudnnBackendAttributeType_t type, const void* elements,
                          size_t count, size_t width);
  int64_t GetElements(Name name, cudnnBackendAttributeType_t type, void* elements,
                      int64_t most) const;

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace frit::cuda
