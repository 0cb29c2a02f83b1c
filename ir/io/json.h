#pragma once

#include <string_view>

#include "frit/ir/error.h"
#include "frit/ir/tensor/shape.h"
#include "nlohmann/json.hpp"

// Reading JSON from a file that may be damaged. Every function throws an `Error`.
namespace frit {

using Json = nlohmann::json;

inline constexpr int kMaxJsonDepth = 512;

Json ParseJson(std::string_view text);

const Json& Field(const Json& object, std::string_view key);
// Null if the field is absent or holds null.
const Json* OptionalField(const Json& object, std::string_view key);

const Json::object_t& AsObject(const Json& json);
const Json::array_t& AsArray(const Json& json);
const std::string& AsString(const Json& json);
bool AsBool(const Json& json);
int64_t AsInt(const Json& json);
Ints AsInts(const Json& json);

// As a JSON string.
std::string QuoteJson(std::string_view text);

}  // namespace frit
