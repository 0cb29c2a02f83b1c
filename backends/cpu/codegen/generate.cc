#include "frit/backends/cpu/codegen/generate.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>

#include <map>
#include <memory>
#include <mutex>

#include "frit/backends/cpu/codegen/link.h"
#include "frit/backends/cpu/codegen/loop_emitter.h"
#include "frit/backends/cpu/codegen/x86.h"
#include "frit/ir/error.h"

namespace frit::cpu {
namespace {

template <typename T>
std::unique_ptr<T, void (*)(T*)> Own(T* pointer, void (*dispose)(T*)) {
  return {pointer, dispose};
}

// Takes the message that an LLVM call leaves, and throws it if the call failed.
void Check(bool failed, char* const& message) {
  const auto owned = Own(message, LLVMDisposeMessage);
  if (failed) Throw(absl::StatusCode::kInternal, absl::StrCat("LLVM: ", message));
}

LLVMTargetMachineRef NewMachine(const Isa& isa) {
  static std::once_flag once;
  std::call_once(once, InitializeLlvmTarget);
  return LLVMCreateTargetMachine(LLVMGetTargetFromName(kLlvmTarget), kTriple,
                                 std::string(isa.llvm_cpu).c_str(), "", LLVMCodeGenLevelLess,
                                 LLVMRelocPIC, LLVMCodeModelSmall);
}

// A machine serves one thread at a time. Idle ones are kept, since their tables are slow to make.
std::shared_ptr<LLVMOpaqueTargetMachine> BorrowMachine(const Isa& isa) {
  static std::mutex mutex;
  static auto* idle = new std::multimap<std::string_view, LLVMTargetMachineRef>;
  const std::lock_guard lock(mutex);
  const auto found = idle->extract(isa.llvm_cpu);
  return {found ? found.mapped() : NewMachine(isa),
          [cpu = isa.llvm_cpu](LLVMTargetMachineRef machine) {
            const std::lock_guard lock(mutex);
            idle->emplace(cpu, machine);
          }};
}

void Prepare(FunctionBuilder& builder, LLVMTargetMachineRef machine) {
  LLVMModuleRef module = builder.module();
  LLVMSetTarget(module, kTriple);
  LLVMSetModuleDataLayout(module,
                          Own(LLVMCreateTargetDataLayout(machine), LLVMDisposeTargetData).get());
  // Left alone, LLVM splits 512-bit vectors in two.
  LLVMAddTargetDependentFunctionAttr(builder.function(), "prefer-vector-width", "512");
  constexpr std::string_view kNoUnwind = "nounwind";
  LLVMAddAttributeAtIndex(
      builder.function(), LLVMAttributeFunctionIndex,
      LLVMCreateEnumAttribute(LLVMGetModuleContext(module),
                              LLVMGetEnumAttributeKindForName(kNoUnwind.data(), kNoUnwind.size()),
                              0));
  char* message = nullptr;
  Check(LLVMVerifyModule(module, LLVMReturnStatusAction, &message) != 0, message);

  // The code is vectorised and hoisted as written, so it needs none of the slow passes.
  const auto options = Own(LLVMCreatePassBuilderOptions(), LLVMDisposePassBuilderOptions);
  if (LLVMErrorRef error = LLVMRunPassesOnFunction(builder.function(), "mem2reg,early-cse,adce",
                                                   machine, options.get())) {
    Throw(absl::StatusCode::kInternal,
          Own(LLVMGetErrorMessage(error), LLVMDisposeErrorMessage).get());
  }
}

std::string EmitFile(LLVMModuleRef module, LLVMTargetMachineRef machine, LLVMCodeGenFileType type) {
  char* message = nullptr;
  LLVMMemoryBufferRef buffer = nullptr;
  Check(LLVMTargetMachineEmitToMemoryBuffer(machine, module, type, &message, &buffer) != 0,
        message);
  const auto owned = Own(buffer, LLVMDisposeMemoryBuffer);
  return {LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer)};
}

}  // namespace

KernelCode GenerateKernel(const hlir::GenericForm& form, const std::vector<bool>& streams,
                          const Isa& isa, const runtime::Machine& host, std::string* listing) {
  const Schedule schedule = MakeSchedule(form, isa, host);
  FunctionBuilder builder;
  EmitKernel(builder, form, schedule, streams);
  const auto machine = BorrowMachine(isa);
  Prepare(builder, machine.get());
  if (listing != nullptr) {
    *listing = EmitFile(Own(LLVMCloneModule(builder.module()), LLVMDisposeModule).get(),
                        machine.get(), LLVMAssemblyFile);
  }
  return {.image = LinkImage(EmitFile(builder.module(), machine.get(), LLVMObjectFile)),
          .num_units = schedule.num_units,
          .max_tasks = schedule.max_tasks,
          .scratch_bytes_per_task = schedule.scratch_bytes,
          .numbers = builder.numbers()};
}

}  // namespace frit::cpu
