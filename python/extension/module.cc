// The functions of frit._native, which frit/_native.pyi describes.

#include <algorithm>
#include <cstring>
#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/hash/hash.h"
#include "frit/frontend/import/load.h"
#include "frit/frontend/import/pt2/pytree.h"
#include "frit/hlir/backend.h"
#include "frit/ir/io/file_copy.h"
#include "frit/ir/io/tensor_files.h"
#include "frit/ir/text/text.h"
#include "frit/python/extension/arrays.h"
#include "frit/python/extension/building.h"
#include "frit/python/extension/call_backs.h"
#include "frit/python/extension/conversions.h"
#include "frit/python/extension/files.h"
#include "frit/python/extension/gil.h"
#include "frit/python/extension/loading.h"
#include "frit/python/extension/options.h"
#include "frit/python/extension/ranks.h"
#include "frit/python/extension/regions.h"
#include "frit/python/extension/running.h"
#include "frit/python/extension/training.h"
#include "frit/tools/version.h"

namespace frit::python {
namespace {

using frontend::Program;

nb::handle error_class;
nb::handle unsupported_class;

// Arrays

NamedTensors CopiesOf(const Strings& names, const Arrays& arrays) {
  NamedTensors copies;
  for (size_t index = 0; index < arrays.tensors.size(); ++index) {
    if (arrays.tensors[index]) copies[names.at(index)] = arrays.OnHost(index).Clone();
  }
  return copies;
}

// The caller keeps the arrays alive and unchanged for as long as anything reads these.
NamedTensors ViewsOf(const Strings& names, const Arrays& arrays) {
  NamedTensors views;
  for (size_t index = 0; index < names.size(); ++index) views[names[index]] = arrays.OnHost(index);
  return views;
}

Ports ListTensors(const NamedTensors& tensors) {
  std::vector<runtime::Port> ports;
  for (const auto& [name, tensor] : tensors) ports.push_back({name, tensor.type()});
  return PortsOf(ports);
}

void CopyTensorOut(const NamedTensors& tensors, const std::string& name, nb::handle array) {
  const Tensor& tensor = tensors.at(name);
  Arrays output;
  AddOutput(array, tensor.type(), output);
  std::memcpy(output.tensors[0].data(), tensor.data(), tensor.num_bytes());
}

void CopyTensorIn(const NamedTensors& tensors, const std::string& name, const Arrays& arrays) {
  const Tensor& tensor = tensors.at(name);
  const Tensor& given = arrays.OnHost(0);
  Require(given.type() == tensor.type(), "result ", name, " must be ", tensor.type(), ", not ",
          given.type());
  std::copy_n(given.data(), given.num_bytes(), tensor.data());
}

void AddTensor(NamedTensors& tensors, const std::string& name, const std::string& dtype,
               const Ints& shape, const std::string& elements) {
  const Tensor tensor({ParseDType(dtype).value(), shape});
  Require(tensor.num_bytes() == std::ssize(elements), "'", name, "' has the wrong size");
  std::ranges::copy(elements, reinterpret_cast<char*>(tensor.data()));
  tensors[name] = tensor;
}

// Programs

std::vector<nb::bytes> ContentsOf(const MappedFile& file) {
  std::vector<nb::bytes> contents;
  for (const FileCopy* copy : file.copy().WithCompanions()) {
    contents.push_back(BytesOf(copy->contents()));
  }
  return contents;
}

std::vector<std::tuple<std::string, bool>> DeclaredInputs(const MappedFile& file) {
  std::vector<std::tuple<std::string, bool>> inputs;
  for (const auto& input : WithoutGil([&] { return OrThrow(frontend::DeclaredInputs(file)); })) {
    inputs.emplace_back(input.name, input.is_symbolic);
  }
  return inputs;
}

// Options

// A hash of each megabyte of the only array. The hashes differ from one process to the next.
nb::bytes Checksums(const Arrays& arrays, nb::handle options) {
  constexpr int64_t kChunk = 1 << 20;
  const Tensor& tensor = arrays.OnHost(0);
  const std::string_view bytes(reinterpret_cast<const char*>(tensor.data()), tensor.num_bytes());
  std::vector<size_t> sums(CeilDiv(tensor.num_bytes(), kChunk));
  const std::shared_ptr<runtime::ThreadPool> pool = PoolFrom(options);
  WithoutGil([&] {
    pool->ParallelFor(static_cast<int>(sums.size()), [&](int index) {
      sums[index] = absl::HashOf(bytes.substr(index * kChunk, kChunk));
    });
  });
  return nb::bytes(sums.data(), sums.size() * sizeof(sums[0]));
}

Strings AllPasses() {
  Strings names;
  for (const passes::Pass* pass : passes::AllPasses()) names.push_back(pass->name);
  return names;
}

Strings Pipeline(nb::handle options) {
  passes::OptimizeOptions chosen = PassesFrom(options);
  std::ranges::copy(chosen.graph_passes, std::back_inserter(chosen.program_passes));
  return chosen.program_passes;
}

// It takes the program's contents, so that the weights which a pass replaces are freed.
std::string Text(Program& program, nb::handle options, std::optional<int64_t> most_elements) {
  const Target target = TargetFrom(options);
  const passes::OptimizeOptions chosen = PassesFrom(options);
  const PrintOptions print{.elide_constants_above = most_elements};
  return WithoutGil([&] {
    Program taken = std::exchange(program, {});
    if (chosen.graph_passes.empty()) {
      return PrintModule(
          OrThrow(passes::OptimizeProgram(std::move(taken), {}, target, chosen)).module(), print);
    }
    return PrintModule(OrThrow(passes::Optimize(std::move(taken), {}, target, chosen)).module(),
                       print);
  });
}

// The module

// The class is never released, since Python may be gone before this library's destructors run.
nb::handle AddException(nb::module_& module, const char* name, const char* doc, nb::handle base) {
  const nb::handle type =
      PyErr_NewExceptionWithDoc(absl::StrCat("frit.", name).c_str(), doc, base.ptr(), nullptr);
  if (!type) throw nb::python_error();
  module.attr(name) = type;
  return type;
}

void RaiseInPython(const std::exception_ptr& thrown, void*) {
  const absl::Status status = Guard([&] { std::rethrow_exception(thrown); });
  PyErr_SetObject((absl::IsUnimplemented(status) ? unsupported_class : error_class).ptr(),
                  nb::cast(std::string(status.message())).ptr());
}

// Python only hands such objects back to this module's functions.
template <typename T>
void AddOpaqueClass(nb::module_& module, const char* name) {
  const nb::class_<T> added(module, name);
}

std::string Version() { return kVersion; }

void Define(nb::module_& module) {
  // Models in global variables, or in daemon threads, may rightly be alive when Python exits.
  nb::set_leak_warnings(false);
  error_class =
      AddException(module, "Error", "A model, an option or an input is wrong.", PyExc_RuntimeError);
  unsupported_class = AddException(module, "UnsupportedError",
                                   "The input is valid, but Frit cannot handle it.", error_class);
  nb::register_exception_translator(RaiseInPython);

  nb::class_<Arrays>(module, "Arrays").def_ro("gpu", &Arrays::gpu);
  AddOpaqueClass<NamedTensors>(module, "Tensors");
  AddOpaqueClass<MappedFile>(module, "File");
  AddOpaqueClass<Loader>(module, "Loader");
  AddOpaqueClass<Program>(module, "Program");
  AddOpaqueClass<Region>(module, "Region");
  AddOpaqueClass<Runner>(module, "Runner");

  module.def("version", Version);
  module.def("set_adapter", SetAdapter);
  module.def("view", ViewInputs);
  module.def("copy_tensors", CopiesOf);
  module.def("read_tensors", ReadTensors);
  module.def("read_examples", ReadExamples);
  module.def("borrow_tensors", ViewsOf);
  module.def("input_hints", InputHints);
  module.def("write_file", WriteFile);
  module.def("list_tensors", ListTensors);
  module.def("copy_tensor_out", CopyTensorOut);
  module.def("copy_tensor_in", CopyTensorIn);
  module.def("paths_of_tensors", PathsOfTensors);
  module.def("read_file", ReadFile);
  module.def("size_of", SizeOf);
  module.def("part_of", PartOf);
  module.def("paths_of", PathsOf);
  module.def("checksums_of", ChecksumsOf);
  module.def("declared_inputs", DeclaredInputs);
  module.def("parse_pytree", pt2::ParsePytreeToJson);
  module.def("new_loader", NewLoader, nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg(), nb::arg(), nb::arg());
  module.def("set_call_back", SetCallBack);
  module.def("drop_file", DropFile);
  module.def("load", Load);
  module.def("take_findings", TakeFindings);
  module.def("checksums", Checksums);
  module.def("infer_results", InferResults);
  module.def("new_region", NewRegion);
  module.def("call_region", CallRegion);
  module.def("has_op", HasOp);
  module.def("targets", hlir::TargetKeys);
  module.def("all_passes", AllPasses);
  module.def("pipeline", Pipeline);
  module.def("text", Text);
  module.def("new_runner", NewRunner);
  module.def("read_compiled", ReadCompiled);
  module.def("share_model", ShareModel);
  module.def("save", Save);
  module.def("entries", EntriesOf);
  module.def("import_entry", ImportEntry);
  module.def("prepare", Prepare, nb::arg(), nb::arg(), nb::arg().none());
  module.def("has_state", HasState);
  module.def("compilations", Compilations);
  module.def("describe_shapes", DescribeShapesOf);
  module.def("take_warnings", TakeWarnings);
  module.def("bind", Bind);
  module.def("run", Run);
  module.def("wait", Wait);
  module.def("drop_state", DropState);
  module.def("get_state", GetState);
  module.def("set_state", SetState);
  module.def("add_tensor", AddTensor);
  module.def("contents_of", ContentsOf);
  DefineTraining(module);
  DefineRanks(module);
}

}  // namespace
}  // namespace frit::python

NB_MODULE(_native, module) { frit::python::Define(module); }
