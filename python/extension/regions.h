#pragma once

#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "frit/python/extension/building.h"
#include "frit/python/extension/running.h"

// Runs a part of one of torch.compile's graphs as one `Model`, whatever the sizes of a call.
namespace frit::python {

// How the calls of a region are taken and answered. frit/_torch/region.py describes the fields.
struct Region {
  struct Input {
    std::string name;
    size_t position = 0;
    bool is_number = false;
    Strings sizes;
    Ints order;
  };
  struct Output {
    // None for a number.
    nb::object dtype;
    Ints order;
    Ints allocation_order;
    Shape traced_shape;
    Ints traced_strides;
  };
  class Source;

  std::vector<Input> inputs;
  std::vector<Output> outputs;
  // Takes a shape, strides and a dtype.
  nb::object allocate;
  // The GPU that it allocates on, if any, and what gives a tensor of so many bytes there.
  int gpu = Arrays::kHost;
  nb::object allocate_bytes;
  // Null once no call can need another program.
  std::shared_ptr<const Source> source;
  bool has_one_program = false;
};

// It compiles nothing until a call needs it.
std::tuple<Region, Runner> NewRegion(const nb::list& inputs, const std::vector<TaggedStep>& steps,
                                     const nb::list& outputs, const std::string& default_dtype,
                                     nb::handle place, nb::handle options);

nb::list CallRegion(Region& region, Runner& runner, const nb::tuple& arguments,
                    const nb::int_& random_counter, uintptr_t stream);

}  // namespace frit::python
