#include "frit/backends/reference_kernel.h"

#include "absl/container/flat_hash_map.h"
#include "frit/backends/all_overwrites.h"

namespace frit::backends {

ReferenceKernel::ReferenceKernel(const hlir::Group& group) {
  absl::flat_hash_map<Value, Value> copies;
  const auto copied = [&](Values values) {
    for (Value& value : values) value = copies.at(value);
    return values;
  };
  for (Value input : group.inputs) copies[input] = module_.body().AddInput(input.type());
  for (const Op* op : group.ops) {
    const Op& copy = module_.CreateCopy(*op, copied(op->operands()));
    for (Value result : op->results()) copies[result] = copy.result(result.index());
  }
  module_.body().SetResults(copied(group.outputs));
}

std::optional<ReferenceKernel::Arguments> ReferenceKernel::ArgumentsOf(
    const runtime::Launch& launch) const {
  runtime::RunState run_state;
  launch.stream.CopyToHost(reinterpret_cast<std::byte*>(&run_state),
                           reinterpret_cast<const std::byte*>(launch.state), sizeof(run_state));
  if (run_state.error != 0) return std::nullopt;
  Tensors inputs;
  for (Value input : module_.body().inputs()) {
    inputs.push_back(CopyToHost(input.type(), launch.buffers[input.index()], launch.stream));
  }
  return Arguments{std::move(inputs), {.random_counter = run_state.random_counter}};
}

void ReferenceKernel::Run(const runtime::Launch& launch) const {
  std::optional<Arguments> arguments = ArgumentsOf(launch);
  if (!arguments) return;
  const Tensors outputs = EvaluateBlock(module_.body(), arguments->inputs, arguments->state);
  std::byte* const* write = launch.buffers + module_.body().inputs().size();
  for (const Tensor& output : outputs) {
    launch.stream.CopyToDevice(*write++, output.data(), output.num_bytes());
  }
  launch.stream.Wait();
}

hlir::BuiltKernel BuildReferenceKernel(const hlir::Group& group) {
  return {.kernel = std::make_shared<ReferenceKernel>(group),
          .reads = group.inputs,
          .writes = group.outputs,
          .overwrites = AllOverwrites(group.inputs, group.outputs),
          .checks_before_writing = true};
}

Tensor CopyToHost(const TensorType& type, const std::byte* buffer, runtime::Stream& stream) {
  Tensor tensor(type);
  stream.CopyToHost(tensor.data(), buffer, tensor.num_bytes());
  return tensor;
}

}  // namespace frit::backends
