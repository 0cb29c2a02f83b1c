#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include "frit/frontend/import/pt2/number.h"
#include "frit/python/extension/arrays.h"

// Builds programs from the graphs of torch.compile. frit/_torch/translation.py writes the steps.
namespace frit::python {

// A result: the number of its input or step, with the inputs first, and its position there.
using Slot = std::pair<size_t, size_t>;
// A parameter's name, the kind of its argument (such as "numbers"), and the argument.
using TaggedArgument = std::tuple<std::string, std::string, nb::object>;
// The name of an op or of a function on numbers, its arguments, and its place in the source.
using TaggedStep = std::tuple<std::string, std::vector<TaggedArgument>, std::string>;

// Steps that are kept apart from Python, so that any thread can build them again for other sizes.
class Recipe {
 public:
  // A complex tensor.
  struct Pairs {
    Value value;
  };
  using Item = std::variant<Value, pt2::Number, Pairs>;
  using Items = std::vector<Item>;

  Recipe(const std::vector<TaggedStep>& steps, const std::string& default_dtype);

  // Adds the ops to the module's body. Gives the items of each input and step, as slots count them.
  std::vector<Items> Build(Module& module, const Items& inputs) const;

 private:
  // What a step reads: a result, or else a literal.
  using Source = std::variant<Slot, Argument>;
  struct Parameter {
    enum Kind : uint8_t { kOne, kTensors, kNumbers };

    std::string name;
    Kind kind = kOne;
    std::vector<Source> sources;
    // Whether it is a complex number or a complex dtype.
    bool is_complex = false;
  };
  struct Step {
    std::string name;
    std::vector<Parameter> parameters;
    Location location;
  };
  class Builder;

  static Parameter ParameterOf(const TaggedArgument& argument);

  std::vector<Step> steps_;
  DType default_dtype_;
};

// A number becomes a tensor of rank 0, and a complex tensor its pairs.
Value AsValue(const Recipe::Item& item, Module& module);
// Of a Python bool, int or float. `name` is for errors.
Scalar ScalarOf(nb::handle number, std::string_view name);

// A dtype and a shape.
using NamedType = std::tuple<std::string, Ints>;
// The types of the last step's results, where a number has rank 0, and a size from data is -1.
std::vector<NamedType> InferResults(const std::vector<NamedType>& inputs,
                                    const std::vector<TaggedStep>& steps,
                                    const std::string& default_dtype, bool is_on_gpu);

bool HasOp(const std::string& name);

}  // namespace frit::python
