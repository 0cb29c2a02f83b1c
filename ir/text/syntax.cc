#include "frit/ir/text/syntax.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "frit/ir/core/verifier.h"

namespace frit::text {
namespace {

template <typename Integer>
Integer TakeInteger(Scanner& in, std::string_view what) {
  Integer value = 0;
  if (!absl::SimpleAtoi(in.PeekWord(), &value) || value < 0) in.Expected(what);
  in.Expect(in.PeekWord());
  return value;
}

// The `(0x...)` after `nan`.
double TakeNanBits(Scanner& in) {
  uint64_t bits = 0;
  if (!absl::SimpleHexAtoi(in.PeekWord(), &bits) || !std::isnan(std::bit_cast<double>(bits))) {
    in.Expected("the 16 hex digits of a NaN");
  }
  in.Expect(in.PeekWord());
  in.Expect(")");
  return std::bit_cast<double>(bits);
}

Scalar TakeNumber(Scanner& in, std::string_view what) {
  if (in.Consume("True") || in.Consume("true")) return true;
  if (in.Consume("False") || in.Consume("false")) return false;
  const std::string_view word = in.PeekWord();
  double real = 0;
  if (!absl::SimpleAtod(word, &real)) in.Expected(what);
  int64_t integer = 0;
  const bool is_integer = word.find_first_not_of("+-0123456789") == std::string_view::npos;
  if (is_integer && !absl::SimpleAtoi(word, &integer)) in.Expected("an int that fits in 64 bits");
  in.Expect(word);
  if (word == "nan" && in.Consume("(")) return TakeNanBits(in);
  return is_integer ? Scalar(integer) : Scalar(real);
}

SymbolicType TakeShape(Scanner& in, DType dtype, bool may_declare = false) {
  const Position position = in.position();
  SymbolicType type(dtype, {});
  in.Expect("[");
  in.TakeListUntil("]", [&] {
    const std::string_view word = in.PeekWord();
    const bool is_new_name =
        may_declare && !word.empty() && (absl::ascii_isalpha(word[0]) || word[0] == '_');
    type.shape.push_back(is_new_name || in.AtSymbolicSize() ? in.TakeSize(may_declare)
                                                            : TakeInteger<int64_t>(in, "a size"));
  });
  const absl::Status status = Guard([&] { CheckShape(type.shape.hints()); });
  if (!status.ok()) FailAt(position, status.message());
  return type;
}

std::optional<DType> TakeDTypeIfAny(Scanner& in) {
  const std::optional<DType> dtype = ParseDType(in.PeekWord());
  if (dtype) in.Expect(in.PeekWord());
  return dtype;
}

Tensor TakeEncodedElements(Scanner& in, const TensorType& type) {
  const Position position = in.position();
  std::string bytes;
  if (!absl::Base64Unescape(in.TakeString(), &bytes)) FailAt(position, "this is not base64");
  const absl::StatusOr<Tensor> tensor = Guard([&] { return TensorFromBytes(type, bytes); });
  if (!tensor.ok()) FailAt(position, tensor.status().message());
  in.Expect("}");
  return *tensor;
}

Tensor TakeElements(Scanner& in, const SymbolicType& written) {
  const Position position = in.position();
  if (!written.shape.is_static()) FailAt(position, "a constant cannot be of type ", written);
  const TensorType type = written.hints();
  in.Expect("{");
  if (in.Consume("...")) FailAt(position, "this constant's elements were left out in printing");
  if (in.AtString()) return TakeEncodedElements(in, type);
  std::vector<Scalar> elements;
  in.TakeListUntil("}", [&] {
    const Position at = in.position();
    const std::string_view word = in.PeekWord();
    const Scalar number = elements.emplace_back(TakeNumber(in, "a number"));
    if (!IsFloat(type.dtype) && number.CastTo(type.dtype).AsDouble() != number.AsDouble()) {
      FailAt(at, type.dtype, " cannot hold ", word);
    }
  });
  if (std::ssize(elements) != type.num_elements()) {
    FailAt(position, type, " needs ", type.num_elements(), " elements, not ", elements.size());
  }
  Tensor tensor(type);
  for (int64_t index = 0; index < std::ssize(elements); ++index) tensor.Set(index, elements[index]);
  return tensor;
}

ValueSyntax TakeUse(Scanner& in) {
  ValueSyntax value{in.position()};
  if (!in.Consume("%")) in.Expected("a value such as %x");
  value.name = in.TakeName("a name");
  if (value.name.empty()) FailAt(value.position, "a name cannot be empty");
  return value;
}

ValueSyntax TakeDefinition(Scanner& in, bool may_declare = false) {
  ValueSyntax value = TakeUse(in);
  if (!in.Consume(":")) return value;
  const std::optional<DType> dtype = TakeDTypeIfAny(in);
  if (!dtype) in.Expected("a type such as f32[2,3]");
  value.type = TakeShape(in, *dtype, may_declare);
  return value;
}

void TakeList(Scanner& in, ArgumentSyntax& argument) {
  argument.is_list = true;
  Strings strings;
  Sizes ints;
  Floats floats;
  in.TakeListUntil("]", [&] {
    const Position position = in.position();
    if (in.At('%')) {
      argument.values.push_back(TakeUse(in));
    } else if (in.Consume("None")) {
      argument.values.push_back({position});
    } else if (in.AtString()) {
      strings.push_back(in.TakeString());
    } else if (in.AtSymbolicSize()) {
      floats.push_back(static_cast<double>(ints.emplace_back(in.TakeSize()).hint()));
    } else {
      const Scalar number = TakeNumber(in, "a value, a number or a string");
      floats.push_back(number.AsDouble());
      if (!number.is_float()) ints.push_back(number.AsInt());
    }
    if (ints.size() != floats.size() && !ints.is_static()) {
      FailAt(position, "a list of floats cannot hold a symbolic size");
    }
    if (!argument.values.empty() + !strings.empty() + !floats.empty() > 1) {
      FailAt(position, "a list holds values, numbers or strings, and not a mix");
    }
  });
  argument.literal = ints.size() == floats.size() ? Argument(ints) : Argument(floats);
  if (!strings.empty()) argument.literal = std::move(strings);
}

ArgumentSyntax TakeArgument(Scanner& in) {
  ArgumentSyntax argument{in.position(), in.TakeName("a named argument such as x=%x")};
  in.Expect("=");
  if (in.At('%')) {
    argument.values.push_back(TakeUse(in));
  } else if (in.Consume("[")) {
    TakeList(in, argument);
  } else if (in.AtString()) {
    argument.literal = in.TakeString();
  } else if (const std::optional<DType> dtype = TakeDTypeIfAny(in)) {
    argument.literal = in.At('[') ? Argument(TakeElements(in, TakeShape(in, *dtype))) : *dtype;
  } else if (in.AtSymbolicSize()) {
    argument.literal = in.TakeSize();
  } else if (!in.Consume("None")) {
    argument.literal = TakeNumber(in, "a value or a literal");
  }
  return argument;
}

std::string ExtractCallArgument(OpSyntax& op, std::string_view name) {
  const auto found = std::ranges::find(op.arguments, name, &ArgumentSyntax::name);
  if (found == op.arguments.end() || !found->literal.Is<std::string>() ||
      found->literal.string().empty()) {
    FailAt(op.position, "custom_call needs ", name, "=\"...\"");
  }
  std::string value = found->literal.string();
  op.arguments.erase(found);
  return value;
}

void TakeAttribute(Scanner& in, OpSyntax& op) {
  if (in.Consume("group")) {
    in.Expect("(");
    op.group = TakeInteger<int>(in, "a group's number");
  } else if (in.Consume("loc")) {
    in.Expect("(");
    op.location = in.TakeString();
  } else {
    in.Expected("'group' or 'loc'");
  }
  in.Expect(")");
}

BlockSyntax TakeBlock(Scanner& in, int depth);

OpSyntax TakeOp(Scanner& in, int depth) {
  OpSyntax op;
  if (in.At('%')) in.TakeListUntil("=", [&] { op.results.push_back(TakeDefinition(in)); });
  op.position = in.position();
  op.name = in.TakeName(op.results.empty() ? "an op or 'return'" : "an op's name");
  in.Expect("(");
  in.TakeListUntil(")", [&] { op.arguments.push_back(TakeArgument(in)); });
  if (op.name == kCustomCall) {
    op.api = ExtractCallArgument(op, "api");
    op.name = ExtractCallArgument(op, "original_op");
  }
  op.name = std::string(absl::StripPrefix(op.name, "torch.ops."));
  while (in.Consume("@")) TakeAttribute(in, op);
  while (in.PeekWord() == "block") op.blocks.push_back(TakeBlock(in, depth + 1));
  return op;
}

BlockSyntax TakeBlock(Scanner& in, int depth) {
  BlockSyntax block{in.position()};
  if (depth > kMaxBlockDepth) {
    FailAt(block.position, "blocks nest deeper than the limit of ", kMaxBlockDepth);
  }
  in.Expect(depth == 0 ? "graph" : "block");
  in.Expect("(");
  in.TakeListUntil(")", [&] { block.inputs.push_back(TakeDefinition(in, depth == 0)); });
  in.Expect(":");
  for (bool has_backward = false; !in.Consume(kReturn);) {
    const Position position = in.position();
    const bool starts_backward = in.Consume("backward:");
    if (starts_backward && (depth > 0 || std::exchange(has_backward, true))) {
      FailAt(position, "'backward:' may come only once, and not in a nested block");
    }
    if (starts_backward && in.PeekWord() == kReturn) continue;
    block.ops.emplace_back(TakeOp(in, depth)).starts_backward = starts_backward;
  }
  in.Expect("(");
  in.TakeListUntil(")", [&] {
    block.results.push_back(TakeUse(in));
    OutputName& output = block.output_names.emplace_back();
    if (depth == 0 && in.Consume("as")) output.name = in.TakeName("the output's name");
    if (depth == 0 && in.Consume("key")) output.key = in.TakeName("the output's key");
  });
  return block;
}

// What follows `symbol`, as in: seq in [1, 512] hint 16
void TakeSymbol(Scanner& in) {
  const Position position = in.position();
  const auto take_integer = [&] {
    const Position at = in.position();
    const Scalar number = TakeNumber(in, "an int");
    if (number.dtype() != DType::kI64) FailAt(at, "expected an int");
    return number.AsInt();
  };
  Symbol symbol{in.TakeName("a symbol's name")};
  if (in.Consume("in")) {
    in.Expect("[");
    symbol.least = take_integer();
    in.Expect(",");
    if (!in.Consume("inf")) symbol.most = take_integer();
    in.Expect("]");
  }
  symbol.hint = in.Consume("hint") ? take_integer()
                                   : std::max(symbol.least, std::min(kDefaultHint, symbol.most));
  if (in.Consume("of")) symbol.input = TakeUse(in).name;
  symbol.is_from_data = in.Consume("from");
  if (symbol.is_from_data) in.Expect("data");
  const absl::Status status = Guard([&] {
    Require(!in.symbols()->Find(symbol.name), "the symbol ", symbol.name, " is declared twice");
    in.AddSymbol(symbol);
    Require(in.symbols()->Find(symbol.name).has_value(), "'", symbol.name,
            "' cannot be a symbol's name");
  });
  if (!status.ok()) FailAt(position, status.message());
}

// What follows `guard`, as in: seq <= 512 from "slice at model.py:3"
SizeGuard TakeGuard(Scanner& in) {
  SizeGuard guard{.left = in.TakeSize()};
  constexpr std::pair<std::string_view, SizeGuard::Relation> kRelations[] = {
      {"==", SizeGuard::kEqual},
      {"!=", SizeGuard::kNotEqual},
      {"<=", SizeGuard::kAtMost},
      {">=", SizeGuard::kAtLeast}};
  const auto* found =
      std::ranges::find_if(kRelations, [&](const auto& entry) { return in.Consume(entry.first); });
  if (found == std::end(kRelations)) in.Expected("==, !=, <= or >=");
  guard.relation = found->second;
  guard.right = in.TakeSize();
  if (in.Consume("from")) guard.cause = in.TakeString();
  return guard;
}

}  // namespace

ModuleSyntax ParseSyntax(std::string_view text, std::string_view file_name, const Ints& hints) {
  Scanner in(text, file_name, hints);
  ModuleSyntax module;
  if (in.Consume("frit")) {
    const Position position = in.position();
    module.version = TakeInteger<int>(in, "the format's version");
    const absl::Status status = Guard([&] { CheckFormatVersion(module.version); });
    if (!status.ok()) FailAt(position, status.message());
  }
  if (in.Consume("op_versions")) {
    auto& versions = module.op_versions.emplace();
    in.Expect("(");
    in.TakeListUntil(")", [&] {
      const std::string name = in.TakeName("an op's name");
      in.Expect("=");
      versions[std::string(absl::StripPrefix(name, "torch.ops."))] =
          TakeInteger<int>(in, "a version");
    });
  }
  module.symbols = in.symbols();
  while (in.Consume("symbol")) TakeSymbol(in);
  while (in.Consume("guard")) {
    const Position position = in.position();
    module.guards.emplace_back(position, TakeGuard(in));
  }
  module.body = TakeBlock(in, 0);
  if (!in.AtEnd()) in.Expected("nothing after the graph's 'return'");
  return module;
}

}  // namespace frit::text
