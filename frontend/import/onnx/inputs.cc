#include "frit/frontend/import/onnx/inputs.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "frit/frontend/import/onnx/node.h"
#include "frit/ir/sizes/internals.h"
#include "frit/ir/sizes/parse.h"

namespace frit::onnx_import {
namespace {

// Neither is 1, which would broadcast against any other size.
constexpr int64_t kGuessedBatch = 4;
constexpr int64_t kGuessedSize = 64;

bool IsFixed(const onnx::TensorShapeProto::Dimension& size) {
  return size.has_dim_value() && size.dim_value() >= 0;
}

bool IsWord(char c) { return absl::ascii_isalnum(c) || c == '_'; }

bool MayBeExpression(std::string_view name) {
  return name.find_first_of("+-*/") != std::string_view::npos;
}

// "past + 1" as "past_1".
std::string AsIdentifier(std::string name) {
  std::ranges::replace_if(name, [](char c) { return !IsWord(c); }, ' ');
  return absl::StrJoin(absl::StrSplit(name, ' ', absl::SkipEmpty()), "_");
}

}  // namespace

const onnx::TypeProto::Tensor& TensorTypeOf(const onnx::ValueInfoProto& value) {
  if (!value.type().has_tensor_type()) {
    Unsupported("it is a sequence, a map or an optional, and only tensors are supported");
  }
  return value.type().tensor_type();
}

bool HasFixedShape(const onnx::ValueInfoProto& input) {
  const onnx::TypeProto::Tensor& type = TensorTypeOf(input);
  return type.has_shape() && std::ranges::all_of(type.shape().dim(), IsFixed);
}

// An open size that is not given is 1.
TensorType InputTypes::PlainTypeOf(const onnx::ValueInfoProto& input) const {
  const onnx::TypeProto::Tensor& declared = TensorTypeOf(input);
  TensorType type{DTypeOfCode(declared.elem_type())};
  const auto given = options_.input_types.find(input.name());
  const bool is_given = given != options_.input_types.end();
  Require(is_given || declared.has_shape(), "it has no shape: give the model its inputs");
  const Shape* sizes = is_given ? &given->second.shape : nullptr;
  Strings wanted;
  for (const onnx::TensorShapeProto::Dimension& size : declared.shape().dim()) {
    const size_t axis = wanted.size();
    wanted.push_back(IsFixed(size) ? absl::StrCat(size.dim_value()) : "?");
    type.shape.push_back(IsFixed(size)                   ? size.dim_value()
                         : sizes && axis < sizes->size() ? (*sizes)[axis]
                                                         : 1);
  }
  if (!declared.has_shape()) type.shape = *sizes;
  if (is_given) {
    Require(type == given->second, "it must be ", type.dtype, "[", absl::StrJoin(wanted, ","),
            "], not ", given->second);
  }
  CheckShape(type.shape);
  return type;
}

std::vector<InputTypes::OpenSize> InputTypes::OpenSizesOf(const onnx::ValueInfoProto& input) const {
  const TensorType type = PlainTypeOf(input);
  const auto& declared = TensorTypeOf(input).shape().dim();
  std::vector<OpenSize> sizes;
  for (int axis = 0; axis < type.rank(); ++axis) {
    if (axis < declared.size() && IsFixed(declared[axis])) continue;
    OpenSize& size = sizes.emplace_back(OpenSize{.axis = axis});
    if (axis < declared.size()) size.name = declared[axis].dim_param();
    // Some exporters write "?", "None" or "-1" for a size that has no name.
    if (std::ranges::none_of(size.name, absl::ascii_isalpha) || size.name == "None") {
      size.name = absl::StrCat(AsIdentifier(input.name()), "_", axis);
    }
    if (options_.input_types.contains(input.name())) size.given = type.shape[axis];
  }
  return sizes;
}

Size InputTypes::NewSymbol(const OpenSize& size) {
  Symbols& symbols = module_.symbols();
  const std::string name = AsIdentifier(size.name);
  if (size.given) return symbols.Add({.name = name, .hint = *size.given});
  // The symbol's own name, which may differ, is known only once it has been added.
  const std::shared_ptr<Symbols> trial = SymbolsInternals::Clone(symbols, symbols.hints());
  const std::string& own_name = guessed_.emplace_back(trial->Add({.name = name}).AsWritten());
  const auto guess = guesses_.find(own_name);
  const int64_t usual = size.axis == 0 ? kGuessedBatch : kGuessedSize;
  return symbols.Add({.name = name, .hint = guess == guesses_.end() ? usual : guess->second});
}

// Its names must be those of other sizes, apart from one in a form such as "32*h" or "n + 1", which
// this size then gives a value.
std::optional<Size> InputTypes::AsExpression(const OpenSize& size) {
  const std::string text = absl::StrReplaceAll(size.name, {{"//", "/"}});
  const std::shared_ptr<Symbols> trial = Symbols::Create();
  bool reads_others = false;
  const absl::StatusOr<Size> form = Guard([&] {
    return ParseSize(text, [&](std::string_view name) -> Size {
      const auto other = named_.find(name);
      reads_others = reads_others || other != named_.end();
      if (other != named_.end()) return other->second.hint();
      const std::optional<Size> known = trial->Find(name);
      return known ? *known : trial->Add({.name = std::string(name), .hint = 1});
    });
  });
  if (!form.ok()) return std::nullopt;
  const std::vector<Symbol> unknowns = trial->list();
  if (unknowns.empty() && form->hint() < 0) return std::nullopt;
  if (unknowns.empty() && form->hint() != size.given.value_or(form->hint())) return std::nullopt;
  OpenSize unknown{.axis = size.axis};
  if (!unknowns.empty()) {
    if (unknowns.size() > 1 || reads_others || text.find_first_of("/%(") != std::string::npos) {
      return std::nullopt;
    }
    unknown.name = unknowns[0].name;
    const Size symbol = trial->Find(unknown.name).value_or(0);
    const int64_t offset = SizeValues({0})(*form);
    const int64_t factor = form->hint() - offset;
    if (factor < 1 || !Same(*form, symbol * factor + offset)) return std::nullopt;
    if (size.given) {
      if (*size.given < offset || (*size.given - offset) % factor != 0) return std::nullopt;
      unknown.given = (*size.given - offset) / factor;
    }
  }
  return ParseSize(text, [&](std::string_view name) {
    if (!named_.contains(name)) named_.emplace(name, NewSymbol(unknown));
    return named_.find(name)->second;
  });
}

// ONNX Runtime lets two sizes of one name differ, and models rely on that. So a name only makes
// them one symbol if the given inputs agree.
Size InputTypes::SizeOf(const OpenSize& size) {
  if (const auto found = named_.find(size.name); found != named_.end()) {
    const int64_t hint = found->second.hint();
    return size.given.value_or(hint) == hint ? found->second : NewSymbol(size);
  }
  const std::optional<Size> expression =
      MayBeExpression(size.name) ? AsExpression(size) : std::nullopt;
  return named_[size.name] = expression ? *expression : NewSymbol(size);
}

void InputTypes::Declare(const onnx::ValueInfoProto& input) {
  if (!options_.symbolic) return;
  for (const OpenSize& size : OpenSizesOf(input)) {
    if (!MayBeExpression(size.name) && !named_.contains(size.name)) SizeOf(size);
  }
}

SymbolicType InputTypes::TypeOf(const onnx::ValueInfoProto& input) {
  SymbolicType type = PlainTypeOf(input);
  if (options_.symbolic) {
    for (const OpenSize& size : OpenSizesOf(input)) type.shape[size.axis] = SizeOf(size);
  } else if (!HasFixedShape(input) && !options_.input_types.contains(input.name())) {
    options_.warn(absl::StrCat("input '", input.name(), "' has symbolic sizes, and is taken for ",
                               type, "; give the model its inputs to choose others"));
  }
  return type;
}

}  // namespace frit::onnx_import
