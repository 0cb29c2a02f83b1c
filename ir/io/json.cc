#include "frit/ir/io/json.h"

#include <limits>

namespace frit {
namespace {

// The parser itself does not recurse, but its readers do.
void CheckDepth(std::string_view text) {
  int64_t depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      i += c == '\\';
    } else if (c == '[' || c == '{') {
      Require(++depth <= kMaxJsonDepth, "the JSON nests deeper than the limit of ", kMaxJsonDepth);
    } else if (c == ']' || c == '}') {
      --depth;
    }
  }
}

void Expect(bool fits, std::string_view wanted, const Json& json) {
  if (!fits) Fail("expected ", wanted, " in the JSON, but found ", json.type_name());
}

}  // namespace

Json ParseJson(std::string_view text) {
  CheckDepth(text);
  try {
    return Json::parse(text);
  } catch (const Json::parse_error& error) {
    Fail("the JSON is malformed at byte ", error.byte);
  } catch (const Json::out_of_range&) {
    Fail("a number in the JSON is out of range");
  }
}

const Json& Field(const Json& object, std::string_view key) {
  const Json* field = OptionalField(object, key);
  Require(field != nullptr, "the field '", key, "' is missing");
  return *field;
}

const Json* OptionalField(const Json& object, std::string_view key) {
  const Json::object_t& fields = AsObject(object);
  const auto found = fields.find(key);
  return found == fields.end() || found->second.is_null() ? nullptr : &found->second;
}

const Json::object_t& AsObject(const Json& json) {
  Expect(json.is_object(), "an object", json);
  return json.get_ref<const Json::object_t&>();
}

const Json::array_t& AsArray(const Json& json) {
  Expect(json.is_array(), "an array", json);
  return json.get_ref<const Json::array_t&>();
}

const std::string& AsString(const Json& json) {
  Expect(json.is_string(), "a string", json);
  return json.get_ref<const std::string&>();
}

bool AsBool(const Json& json) {
  Expect(json.is_boolean(), "true or false", json);
  return json.get<bool>();
}

int64_t AsInt(const Json& json) {
  Expect(json.is_number_integer(), "an integer", json);
  Require(!json.is_number_unsigned() || json.get<uint64_t>() <= std::numeric_limits<int64_t>::max(),
          "an integer in the JSON is out of range");
  return json.get<int64_t>();
}

Ints AsInts(const Json& json) {
  Ints values;
  for (const Json& item : AsArray(json)) values.push_back(AsInt(item));
  return values;
}

std::string QuoteJson(std::string_view text) {
  try {
    return Json(text).dump();
  } catch (const Json::type_error&) {
    Fail("'", text, "' is not UTF-8");
  }
}

}  // namespace frit
