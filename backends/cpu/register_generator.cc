#include "frit/backends/cpu/code_generator.h"
#include "frit/backends/cpu/codegen/generate.h"
#include "frit/backends/cpu/fingerprint.h"
#include "llvm/Config/llvm-config.h"

namespace frit::cpu {
namespace {

const bool kRegistered = [] {
  TheCodeGenerator() = {FRIT_CODEGEN_FINGERPRINT " LLVM " LLVM_VERSION_STRING, GenerateKernel};
  return true;
}();

}  // namespace
}  // namespace frit::cpu
