#pragma once

#include <optional>
#include <string_view>

#include "frit/ir/primitives/primitives.h"

// The custom calls that `Compile` provides on every target.
namespace frit::hlir {

// For an op that has a `ContiguousOffset`. A view shares its operand's memory, so nothing runs for
// it.
inline constexpr std::string_view kViewApi = "view";
inline constexpr std::string_view kMemcpyApi = "memcpy";
// For an op that has a `RepeatedByte`.
inline constexpr std::string_view kMemsetApi = "memset";
// For a debugging aid: the op's reference evaluation, on the host, after waiting for the device.
inline constexpr std::string_view kHostReferenceApi = "host_reference";

// If the op's result is one contiguous piece of its operand in every call, the element at which
// that piece starts.
std::optional<Size> ContiguousOffset(const Op& op);
// If the op is a fill whose result has the same value in every byte, that value.
std::optional<uint8_t> RepeatedByte(const Op& op);

}  // namespace frit::hlir
