#include "frit/backends/cpu/codegen/fingerprint.h"
#include "frit/backends/cpu/codegen/generate.h"
#include "frit/backends/cpu/generated/code_generator.h"
#include "llvm/Config/llvm-config.h"

namespace frit::cpu {
namespace {

const bool kRegistered = [] {
  TheCodeGenerator() = {FRIT_CODEGEN_FINGERPRINT " LLVM " LLVM_VERSION_STRING, GenerateKernel};
  return true;
}();

}  // namespace
}  // namespace frit::cpu
