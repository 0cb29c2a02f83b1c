#pragma once

#include <optional>
#include <string_view>

#include "frit/ir/primitives/primitives.h"

// The custom calls that `Compile` provides on every target.
namespace frit::hlir {

// For an op that has a `ContiguousOffset`. A view shares its operand's memory, and is no step.
inline constexpr std::string_view kViewApi = "view";
inline constexpr std::string_view kMemcpyApi = "memcpy";
// For an op that has a `RepeatedByte`.
inline constexpr std::string_view kMemsetApi = "memset";
// For a debugging aid: the op's reference evaluation, on the host, after waiting for the device.
inline constexpr std::string_view kHostReferenceApi = "host_reference";

// Whether these strides visit the elements of `shape` one after another.
bool IsContiguous(const Shape& shape, const Ints& strides);
// The element of its operand at which the op's result starts, if it is one contiguous piece of it.
std::optional<int64_t> ContiguousOffset(const Op& op);
// The value of every byte of the op's result, if it is a fill that has one.
std::optional<uint8_t> RepeatedByte(const Op& op);

}  // namespace frit::hlir
