#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <limits>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "frit/ir/text/syntax.h"
#include "frit/ir/text/text.h"

namespace frit {
namespace {

constexpr int64_t kMaxLiteralElements = 64;

std::string Quoted(std::string_view text) {
  return absl::StrCat("\"", absl::Utf8SafeCEscape(text), "\"");
}

std::string Spelled(std::string_view name) {
  const bool is_plain = !name.empty() && std::ranges::all_of(name, text::IsNameCharacter);
  return is_plain ? std::string(name) : Quoted(name);
}

template <typename Float>
std::string Shortest(Float value) {
  char buffer[32];
  std::string text(buffer, std::to_chars(buffer, std::end(buffer), value).ptr);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

std::string NumberText(Scalar number) {
  if (number.dtype() == DType::kBool) return number.AsInt() != 0 ? "True" : "False";
  if (!number.is_float()) return absl::StrCat(number.AsInt());
  const bool has_payload =
      std::isnan(number.AsDouble()) &&
      Scalar(std::abs(number.AsDouble())) != Scalar(std::numeric_limits<double>::quiet_NaN());
  return has_payload ? absl::StrCat("nan(0x", absl::Hex(number.bits()), ")")
                     : Shortest(number.AsDouble());
}

// With only as many digits as a float needs, if those read back the same through a double.
std::string ElementText(Scalar element, DType dtype) {
  if (IsFloat(dtype) && dtype != DType::kF64) {
    std::string text = Shortest(static_cast<float>(element.AsDouble()));
    double read = 0;
    if (absl::SimpleAtod(text, &read) && Scalar(read).CastTo(dtype) == element) return text;
  }
  return NumberText(element);
}

// Some NaNs change on their way through a double.
bool SurvivesAsLiterals(const Tensor& tensor) {
  Tensor copy(tensor.type());
  for (int64_t i = 0; i < tensor.num_elements(); ++i) copy.Set(i, tensor.Get(i));
  return copy == tensor;
}

template <typename List, typename Format>
std::string Joined(const List& list, Format format) {
  return absl::StrJoin(list, ", ",
                       [&](std::string* out, const auto& item) { out->append(format(item)); });
}

// The program's inputs give the symbols their values, so they keep those that a guard has pinned.
std::string TypeText(Value value) {
  if (value.producer() != nullptr || value.block().parent() != nullptr) return absl::StrCat(value);
  const auto written = [](std::string* out, const Size& size) { *out += size.AsWritten(); };
  return absl::StrCat(value.dtype(), "[", absl::StrJoin(value.sizes(), ",", written), "]");
}

class Printer {
 public:
  explicit Printer(const PrintOptions& options) : options_(options) {}

  std::string Print(const Module& module) {
    const GuardCause cause(GuardCause::kTypeInference, "");
    if (options_.header) PrintHeader(module);
    if (module.has_symbols()) PrintSymbols(module.symbols());
    PrintBlock(module.body(), "");
    return std::move(out_);
  }

 private:
  void PrintHeader(const Module& module) {
    const auto entry_text = [](const auto& entry) {
      return absl::StrCat(Spelled(entry.first), "=", entry.second);
    };
    absl::StrAppend(&out_, "frit ", FormatVersionToStore(module), " op_versions(",
                    Joined(OpVersionsToStore(module), entry_text), ")\n");
  }

  void PrintSymbols(const Symbols& symbols) {
    for (const auto& [name, hint, least, most, input, is_from_data] : symbols.list()) {
      absl::StrAppend(&out_, "symbol ", name, " in [", least, ", ",
                      most == kMaxElements ? "inf" : absl::StrCat(most), "] hint ", hint,
                      input.empty() ? "" : " of %" + Spelled(input),
                      is_from_data ? " from data" : "", "\n");
    }
    for (const SizeGuard& guard : symbols.guards()) {
      absl::StrAppend(&out_, "guard ", guard.ToString(),
                      guard.cause.empty() ? "" : " from " + Quoted(guard.cause), "\n");
    }
  }

  // The first value to have a name keeps it. The others get a number.
  void NameValues(const Block& block) {
    Values values = block.inputs();
    for (const Op* op : block.ops()) std::ranges::copy(op->results(), std::back_inserter(values));
    absl::flat_hash_set<std::string> taken = {""};
    Values unnamed;
    for (Value value : values) {
      if (taken.insert(value.name()).second) {
        names_[value] = value.name();
      } else {
        unnamed.push_back(value);
      }
    }
    absl::flat_hash_map<std::string_view, int64_t> last_number;
    for (Value value : unnamed) {
      std::string& name = names_[value];
      do {
        name = absl::StrCat(value.name(), value.name().empty() ? "" : ".",
                            ++last_number[value.name()]);
      } while (!taken.insert(name).second);
    }
  }

  // Copes with a value from elsewhere, so that a broken module can still be looked at.
  std::string Use(Value value) { return value ? "%" + Spelled(names_[value]) : "None"; }

  std::string Definitions(const Values& values, bool with_types) {
    return Joined(values, [&](Value value) {
      return with_types ? absl::StrCat(Use(value), ": ", TypeText(value)) : Use(value);
    });
  }

  std::string ElementsText(const Tensor& tensor) const {
    const int64_t count = tensor.num_elements();
    if (count > options_.elide_constants_above.value_or(count)) return "...";
    if (count <= kMaxLiteralElements && SurvivesAsLiterals(tensor)) {
      return Joined(Iota(count),
                    [&](int64_t i) { return ElementText(tensor.Get(i), tensor.dtype()); });
    }
    const std::string_view bytes(tensor.data<char>(), tensor.num_bytes());
    return absl::StrCat("\"", absl::Base64Escape(bytes), "\"");
  }

  std::string ArgumentText(const Argument& argument) {
    const auto list = [](const auto& items, auto format) {
      return absl::StrCat("[", Joined(items, format), "]");
    };
    if (argument.is_symbolic()) {
      return argument.Is<Ints>() ? list(argument.sizes(), std::mem_fn(&Size::ToString))
                                 : argument.size().ToString();
    }
    if (argument.Is<Scalar>()) return NumberText(argument.scalar());
    if (argument.Is<std::string>()) return Quoted(argument.string());
    if (argument.Is<DType>()) return std::string(DTypeName(argument.dtype()));
    if (argument.Is<Ints>()) return list(argument.ints(), NumberText);
    if (argument.Is<Floats>()) return list(argument.floats(), NumberText);
    if (argument.Is<Strings>()) return list(argument.strings(), Quoted);
    if (argument.Is<Values>()) return list(argument.values(), [&](Value v) { return Use(v); });
    if (argument.Is<Tensor>()) {
      return absl::StrCat(argument.tensor().type(), "{", ElementsText(argument.tensor()), "}");
    }
    return Use(argument.value());
  }

  void PrintOp(const Op& op, const std::string& indent) {
    absl::StrAppend(&out_, indent, Definitions(op.results(), options_.result_types),
                    op.results().empty() ? "" : " = ", Spelled(op.name()), "(");
    std::string_view separator;
    if (op.is_custom_call()) {
      absl::StrAppend(&out_, "api=", Quoted(op.api()), ", original_op=", Quoted(op.def().name()));
      separator = ", ";
    }
    for (size_t index = 0; index < op.arguments().size(); ++index) {
      const Schema::Parameter& parameter = op.def().schema.parameters()[index];
      const Argument& argument = op.arguments()[index];
      if (parameter.default_value && Same(*parameter.default_value, argument)) continue;
      absl::StrAppend(&out_, std::exchange(separator, ", "), Spelled(parameter.name), "=",
                      ArgumentText(argument));
    }
    out_ += ")";
    if (op.group() != kNoGroup) absl::StrAppend(&out_, " @group(", op.group(), ")");
    if (options_.locations) absl::StrAppend(&out_, " @loc(", Quoted(op.location().text()), ")");
    out_ += "\n";
    for (const Block* block : op.blocks()) PrintBlock(*block, indent + "  ");
  }

  void PrintBlock(const Block& block, const std::string& indent) {
    NameValues(block);
    const bool is_body = block.parent() == nullptr;
    absl::StrAppend(&out_, indent, is_body ? "graph(" : "block(", Definitions(block.inputs(), true),
                    "):\n");
    const Op* first_backward = is_body ? block.FirstBackwardOp() : nullptr;
    for (const Op* op : block.ops()) {
      if (op == first_backward) out_ += "backward:\n";
      PrintOp(*op, indent + "  ");
    }
    const std::vector<OutputName>& outputs = block.module().output_names();
    const auto result_text = [&](int64_t index) {
      const Value value = block.results()[index];
      std::string text = Use(value);
      if (!is_body || index >= std::ssize(outputs)) return text;
      const auto& [name, key] = outputs[index];
      if (name != names_[value]) absl::StrAppend(&text, " as ", Spelled(name));
      if (!key.empty()) absl::StrAppend(&text, " key ", Spelled(key));
      return text;
    };
    absl::StrAppend(&out_, indent, "  return (",
                    Joined(Iota(std::ssize(block.results())), result_text), ")\n");
  }

  const PrintOptions& options_;
  absl::flat_hash_map<Value, std::string> names_;
  std::string out_;
};

}  // namespace

std::string PrintModule(const Module& module, const PrintOptions& options) {
  return Printer(options).Print(module);
}

}  // namespace frit
