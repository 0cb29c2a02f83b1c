#pragma once

#include <map>
#include <memory>
#include <string>

#include "frit/compiler/model.h"
#include "frit/ir/core/module.h"
#include "frit/ir/sizes/data_hints.h"

namespace frit::compiler {

// What is known of a call's inputs, by name. With no types, it stands for a program's own hints.
struct Call {
  std::map<std::string, TensorType> types;
  // One that is null is absent from the call, and one on a device is a stand-in.
  NamedTensors values;
  // Any other size from data stands at its hint.
  DataSizes data_sizes;
};

std::string MustBeOnHost(std::string_view input);

// The calls that one program serves. It shares the program's symbols, so it also follows the guards
// that are added later.
class CallPattern {
 public:
  // `values` are those of the inputs that are compiled in. One that is null must be absent.
  CallPattern(const Module& module, NamedTensors values);

  const ModelSignature& signature() const { return signature_; }
  const NamedTensors& values() const { return values_; }
  bool Takes(const std::string& input) const;
  // Whether the guards make the symbols with these numbers equal, and leave them free.
  bool Equates(size_t first, size_t second) const;

  struct Match {
    bool ok() const { return refusal.empty(); }

    Ints symbol_values;
    std::string refusal;
    // Whether no other program of the same model could serve the call either.
    bool is_final = false;
  };
  Match Against(const Call& call) const;

  // The call that gives the symbols these values. Throws if a size would be negative.
  Call CallAt(const Ints& symbol_values) const;
  Call CallAtHints() const { return CallAt(signature_.symbols->hints()); }

 private:
  bool ReadsValueOf(const std::string& input) const;
  bool IsOutOfRange(const Call& call) const;

  // It has the program's inputs, and no ops.
  std::unique_ptr<Module> inputs_;
  ModelSignature signature_;
  NamedTensors values_;
};

// Those among a list of the symbols' values.
DataSizes DataSizesAmong(const Symbols& symbols, const Ints& values);

// Both may be null.
bool AreSame(const Tensor& a, const Tensor& b);

}  // namespace frit::compiler
