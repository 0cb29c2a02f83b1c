#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "frit/hlir/backend.h"

namespace frit::hlir {

// The library calls that ops can become, by op and target. The `Register` functions return true,
// so that they can initialise a static in a target with `alwayslink`.
class ExternalApiRegistry {
 public:
  // The name of the API for this op, or nothing to decline it.
  using Chooser = std::function<std::optional<std::string>(const Op&)>;
  // The same, for a library whose answer depends on the target's architecture.
  using TargetChooser = std::function<std::optional<std::string>(const Op&, const Target&)>;
  // Makes the kernel for a custom call. It writes every result that has a use, or throws.
  using Binder = std::function<BuiltKernel(const Op&, const BuildOptions&)>;

  // If several entries are registered for one op and target, the latest that does not decline wins.
  static bool Register(std::string_view op_name, std::string_view target_key, Chooser chooser);
  static bool Register(std::string_view op_name, std::string_view target_key, std::string api);
  static bool RegisterByTarget(std::string_view op_name, std::string_view target_key,
                               TargetChooser chooser);
  static bool RegisterBinder(std::string_view api, std::string_view target_key, Binder binder);

  static bool Has(std::string_view op_name, std::string_view target_key);
  static std::optional<std::string> Choose(const Op& op, std::string_view target_key);
  static std::optional<std::string> ChooseFor(const Op& op, const Target& target);
  // Throws if the target lacks the call's API.
  static BuiltKernel Bind(const Op& custom_call, const BuildOptions& options);
};

}  // namespace frit::hlir
