#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string_view>
#include <utility>

#include "frit/ir/core/argument.h"

namespace frit::python {

// A model warns on any thread and without the GIL, so its warnings wait here for Python.
class Warnings {
 public:
  static std::function<void(std::string_view)> Into(std::shared_ptr<Warnings> warnings) {
    return [warnings = std::move(warnings)](std::string_view warning) {
      const std::lock_guard lock(warnings->mutex_);
      warnings->waiting_.emplace_back(warning);
    };
  }

  Strings Take() {
    const std::lock_guard lock(mutex_);
    return std::exchange(waiting_, {});
  }

 private:
  std::mutex mutex_;
  Strings waiting_;
};

}  // namespace frit::python
