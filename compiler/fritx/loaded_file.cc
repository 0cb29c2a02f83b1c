#include "frit/compiler/fritx/loaded_file.h"

#include <algorithm>
#include <cstring>

#include "frit/compiler/plan/lowering.h"
#include "frit/compiler/plan/undo.h"
#include "frit/ir/error.h"
#include "frit/ir/proto/external_data.h"
#include "frit/runtime/machine.h"

namespace frit::fritx {
namespace {

// Copies the elements along `axes` from a packed copy to their places in the constant.
void UnpackAxes(std::span<const hlir::Packing::Axis> axes, const Tensor& packed, int64_t from,
                const Tensor& constant, int64_t to) {
  if (axes.empty()) {
    const int64_t width = ByteWidth(constant.dtype());
    Require(
        from >= 0 && from < packed.num_bytes() / width && to >= 0 && to < constant.num_elements(),
        "a packed weight's layout reaches outside it");
    std::memcpy(constant.data() + to * width, packed.data() + from * width, width);
    return;
  }
  for (int64_t index = 0; index < axes[0].size; ++index) {
    int64_t offset = 0;
    int64_t rest = index;
    for (const auto& [base, stride] : axes[0].digits) {
      offset += rest % base * stride;
      rest /= base;
    }
    UnpackAxes(axes.subspan(1), packed, from + offset, constant,
               to + index * axes[0].source_stride);
  }
}

}  // namespace

LoadedFile::LoadedFile(std::string path) : path_(std::move(path)), contents_(ReadContents(path_)) {
  try {
    graph_ = hlir::Graph(DeserializeWithData(
        contents_.graph,
        [&](int64_t number, const TensorType& type) { return FindConstant(number, type); }));
  } catch (const Error& error) {
    throw error.Within(path_);
  }
}

Tensor LoadedFile::FindConstant(int64_t number, const TensorType& type) {
  Require(number >= 0 && number < std::ssize(contents_.constants) &&
              contents_.constants[number].bytes == type.num_bytes(),
          "there is no constant ", number, " of type ", type);
  Tensor& elements = contents_.constants[number].elements;
  if (!elements) {
    // Pages that are never touched take no memory.
    elements = Tensor(type);
    unfilled_[elements.data()] = elements;
  }
  Require(elements.num_bytes() == type.num_bytes(), "constant ", number, " is not ", type);
  if (type.num_bytes() > 0) numbers_[elements.data()] = number;
  return Tensor(type, elements.data(), elements.storage());
}

void LoadedFile::Unpack(const Tensor& constant) {
  const std::lock_guard lock(unpacking_);
  const auto unfilled = unfilled_.extract(constant.data());
  if (unfilled.empty()) return;
  const Tensor& whole = unfilled.mapped();
  std::memset(whole.data(), 0, whole.num_bytes());
  for (const auto& [packing, copy] : contents_.constants[numbers_.at(whole.data())].packed) {
    UnpackAxes(packing.axes, copy, 0, whole, packing.source_offset);
  }
}

void LoadedFile::UnpackAll() try {
  for (const Contents::Constant& constant : contents_.constants) Unpack(constant.elements);
} catch (const Error& error) {
  throw error.Within(path_);
}

std::string LoadedFile::Code(const std::string& key, absl::FunctionRef<std::string()>,
                             absl::FunctionRef<std::string()> generate) {
  if (const auto found = contents_.code.find(key); found != contents_.code.end()) {
    return found->second;
  }
  ++num_generated_;
  return generate();
}

Tensor LoadedFile::Packed(const Tensor& constant, const hlir::Packing& packing,
                          absl::FunctionRef<Tensor()> pack) {
  if (const auto number = numbers_.find(constant.data()); number != numbers_.end()) {
    for (const auto& [stored, copy] : contents_.constants[number->second].packed) {
      if (stored == packing) return copy;
    }
  }
  ++num_repacked_;
  Unpack(constant);
  return pack();
}

std::shared_ptr<const runtime::Executable> LoadedFile::Link(
    std::shared_ptr<runtime::ThreadPool> pool,
    const std::function<void(std::string_view)>& warn) try {
  const hlir::Backend& backend = hlir::GetBackend(target().key);
  runtime::Machine machine = runtime::ThisMachine();
  machine.caches = contents_.caches;
  const hlir::BuildOptions build{.target = target(),
                                 .pool = pool ? std::move(pool) : runtime::SharedThreadPool(),
                                 .allow_tf32 = allows_tf32(),
                                 .artifacts = this,
                                 .machine = &machine};
  compiler::GroupKernels kernels = compiler::BuildKernels(graph_, backend, build);
  // A file from Frit 0.1 lacks these kernels, and this binary may be unable to generate them.
  const absl::Status undo =
      Guard([&] { compiler::AddUndoKernels(graph_, backend, build, kernels); });
  if (absl::IsCancelled(undo)) OrThrow(undo);
  if (warn && !undo.ok()) {
    warn(absl::StrCat(
        path_,
        " will copy the whole of the state that it scatters into, in each run: ", undo.message()));
  }
  runtime::Plan plan = compiler::LowerToPlan(graph_, kernels, *backend.device());
  // A kernel that read a packed copy when the file was written may read the constant itself here.
  for (const Tensor& constant : compiler::ConstantsRead(plan)) Unpack(constant);
  if (warn && num_generated_ + num_repacked_ > 0) {
    warn(absl::StrCat(path_, " was made with another processor, thread count or version ",
                      "of Frit, so ", num_generated_.load(), " kernels were generated and ",
                      num_repacked_.load(), " weights packed again. To save that time, ",
                      "run `frit compile` on it here"));
  }
  return std::make_shared<const runtime::Executable>(std::move(plan), backend.device(), build.pool);
} catch (const Error& error) {
  throw error.Within(absl::StrCat(path_, ", which was compiled for ", target().key,
                                  target().arch.empty() ? "" : " with ", target().arch));
}

}  // namespace frit::fritx
