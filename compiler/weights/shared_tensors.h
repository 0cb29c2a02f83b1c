#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "frit/ir/core/module.h"

namespace frit::compiler {

// Finds equal tensors, so that one copy serves all. It keeps none alive. Threads may share it.
class SharedTensors {
 public:
  // An equal tensor that was given earlier and still lives, or else `tensor` itself.
  Tensor Share(const Tensor& tensor);
  // The same for each of the module's constants and parameters.
  void ShareData(Module& module);

 private:
  struct Entry {
    TensorType type;
    std::weak_ptr<std::byte> elements;
  };

  std::mutex mutex_;
  std::multimap<size_t, Entry> by_hash_;
  size_t next_sweep_ = 0;
};

}  // namespace frit::compiler
