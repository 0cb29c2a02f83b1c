#include "frit/frontend/import/stored.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "frit/ir/core/specialize.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"

namespace frit::frontend {
namespace {

// Where a symbol was an input's value, no shape shows that a run has another.
void CheckValuesInEachRun(Module& module, const std::vector<Symbol>& symbols,
                          const LoadOptions& options) {
  const Values& inputs = module.body().inputs();
  const InsertionScope scope(module.body().first_op(), Location("the model's inputs"));
  for (const Symbol& symbol : symbols) {
    const auto input = std::ranges::find(inputs, symbol.input, &Value::name);
    if (symbol.input.empty() || input == inputs.end()) continue;
    options.on_value_needed(symbol.input);
    Assert(Equal(Cast(*input, DType::kI64), symbol.hint),
           absl::StrCat("input '", symbol.input, "' must be ", symbol.hint,
                        ", which is compiled into the model"));
  }
}

Program Import(ReadStoredForm read, const MappedFile& file, const LoadOptions& options) {
  std::unique_ptr<Module> module = read(file, {});
  if (!module->has_symbols()) return Program(std::move(module));
  const Ints values = SymbolValuesFor(*module, options.input_types, options.input_values);
  if (module->symbols().GuardBrokenBy(values)) {
    // If this fails too, the guard is the best account of why, and `WithHints` gives it.
    if (auto again = Guard([&] { return read(file, values); }); again.ok())
      module = *std::move(again);
  }
  if (values != module->symbols().hints()) module = WithHints(*module, values);
  if (options.symbolic || ReadsSizes(*module)) return Program(std::move(module));
  Program plain(Specialize(*module, values));
  CheckValuesInEachRun(plain.module(), module->symbols().list(), options);
  return plain;
}

std::vector<DeclaredInput> InputsOf(const Module& module) {
  std::vector<DeclaredInput> inputs;
  for (const Value input : module.body().inputs()) {
    // A guard may have pinned a size, which other hints can still free.
    const auto is_symbolic = [](const Size& size) { return size.symbols() != nullptr; };
    inputs.push_back({input.name(), std::ranges::any_of(input.sizes(), is_symbolic)});
  }
  return inputs;
}

}  // namespace

Importer StoredFormImporter(std::string extension, std::string description, ReadStoredForm read) {
  return {.extension = std::move(extension),
          .description = std::move(description),
          .import = [read](const MappedFile& file,
                           const LoadOptions& options) { return Import(read, file, options); },
          .declared_inputs = [read](const MappedFile& file) { return InputsOf(*read(file, {})); }};
}

}  // namespace frit::frontend
