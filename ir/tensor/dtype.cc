#include "frit/ir/tensor/dtype.h"

namespace frit {
namespace {

struct DTypeFacts {
  std::string_view name;
  int bytes;
  // Binary digits of the magnitude or the significand.
  int digits;
  int exponent_bits;
};

constexpr DTypeFacts kFacts[] = {
    {"bool", 1, 1, 0}, {"u8", 1, 8, 0},   {"i8", 1, 7, 0},   {"i16", 2, 15, 0}, {"i32", 4, 31, 0},
    {"i64", 8, 63, 0}, {"f16", 2, 11, 5}, {"bf16", 2, 8, 8}, {"f32", 4, 24, 8}, {"f64", 8, 53, 11}};

const DTypeFacts& Facts(DType dtype) { return kFacts[static_cast<int>(dtype)]; }

}  // namespace

int64_t ByteWidth(DType dtype) { return Facts(dtype).bytes; }

std::string_view DTypeName(DType dtype) { return Facts(dtype).name; }

std::optional<DType> ParseDType(std::string_view name) {
  for (DType dtype : kAllDTypes) {
    if (DTypeName(dtype) == name) return dtype;
  }
  return std::nullopt;
}

bool HoldsEveryValueOf(DType holder, DType source) {
  return Facts(holder).digits >= Facts(source).digits &&
         Facts(holder).exponent_bits >= Facts(source).exponent_bits &&
         (IsSigned(holder) || !IsSigned(source));
}

}  // namespace frit
