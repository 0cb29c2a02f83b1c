#include "frit/backends/cuda/emulation/host_module.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_split.h"
#include "absl/strings/substitute.h"
#include "frit/backends/cuda/codegen/prelude.h"
#include "frit/backends/cuda/driver/library.h"
#include "frit/ir/error.h"
#include "frit/ir/io/files.h"

namespace frit::cuda::emulation {
namespace {

// What NVRTC has built in, and the check that a GPU makes by itself.
constexpr std::string_view kBuiltIns = R"cuda(
#include <math.h>
struct Coordinate { unsigned x; };
struct Machine {
  Coordinate thread, block;
  void (*barrier)();
  unsigned long (*shuffle)(unsigned long value, unsigned lane_mask);
  void (*fault)(const char* reason);
};
static Machine* machine;
#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static
#define threadIdx machine->thread
#define blockIdx machine->block
#define __syncthreads() machine->barrier()
#define __float_as_uint(x) __builtin_bit_cast(unsigned, float(x))
#define __uint_as_float(x) __builtin_bit_cast(float, unsigned(x))
#define __double_as_longlong(x) __builtin_bit_cast(long long, x)
#define CHECK_ALIGNED(pointer, bytes) \
  if ((unsigned long)pointer % bytes) machine->fault("a misaligned access")
template <class T> T __shfl_xor_sync(unsigned, T value, unsigned lane_mask) {
  union { unsigned long bits; T value; } word = {};
  word.value = value;
  word.bits = machine->shuffle(word.bits, lane_mask);
  return word.value;
}
struct Argument {
  void* address;
  template <class T> operator T() const { return *(T*)address; }
};
)cuda";

// The prelude has these only as PTX.
constexpr std::string_view kHalves = R"cuda(
f32 Widen(f16 x) { return __builtin_bit_cast(_Float16, x); }
f16 ToF16(f32 x) { return __builtin_bit_cast(f16, _Float16(x)); }
)cuda";

// Adds the kernel under a name of its own, and an entry point.
HostKernel Append(std::string_view source, size_t number, std::string& unit) {
  Require(source.starts_with(Prelude()), "a kernel must start with the prelude");
  source.remove_prefix(Prelude().size());
  // The signature is: ... __launch_bounds__(threads) name(parameters) {
  const std::vector<std::string_view> parts =
      absl::StrSplit(source, absl::MaxSplits(absl::ByAnyChar("()"), 4));
  HostKernel kernel{};
  std::string arguments;
  // Each pointer to a buffer has a line of its own. The state, the first error and numbers follow.
  kernel.argument_sizes.assign(std::ranges::count(parts[3], '\n') - 1, sizeof(void*));
  kernel.argument_sizes.insert(kernel.argument_sizes.end(), {sizeof(void*), sizeof(uint32_t)});
  const std::string_view last_line = parts[3].substr(parts[3].rfind('\n'));
  kernel.argument_sizes.insert(kernel.argument_sizes.end(), std::ranges::count(last_line, ',') - 1,
                               sizeof(int64_t));
  for (size_t index = 0; index < kernel.argument_sizes.size(); ++index) {
    absl::StrAppend(&arguments, index > 0 ? ", " : "", "Argument{arguments[", index, "]}");
  }
  absl::SubstituteAndAppend(&unit, R"(
#define $0 kernel$1
$2
#undef $0
extern "C" void entry$1(Machine* given, void** arguments) { machine = given; kernel$1($3); }
)",
                            parts[2], number, source, arguments);
  return kernel;
}

}  // namespace

std::vector<HostKernel> CompileForHost(const std::vector<std::string>& sources) {
  std::string unit = absl::StrCat(kBuiltIns, Prelude(), kHalves);
  std::vector<HostKernel> kernels;
  kernels.reserve(sources.size());
  for (const std::string& source : sources) kernels.push_back(Append(source, kernels.size(), unit));

  std::string folder = std::filesystem::temp_directory_path() / "frit-emulation-XXXXXX";
  Require(mkdtemp(folder.data()) != nullptr, "cannot create ", folder);
  const absl::Cleanup remove = [&] { std::filesystem::remove_all(folder); };
  OrThrow(WriteFileAtomically(folder + "/kernels.cc", unit));
  // The macro keeps <math.h> to its C part, which is far quicker to read.
  const std::string command = absl::StrCat(
      "cd '", folder,
      "' && c++ -std=c++17 -O0 -w -pipe -shared -fPIC -fno-exceptions -fno-strict-aliasing "
      "-ffp-contract=off -Wl,-Bsymbolic -D_GLIBCXX_INCLUDE_NEXT_C_HEADERS kernels.cc -o "
      "kernels.so");
  Require(std::system(command.c_str()) == 0, "this failed: ", command);
  const SharedLibrary library("the emulated kernels", folder + "/kernels.so");
  for (size_t number = 0; number < kernels.size(); ++number) {
    kernels[number].entry =
        reinterpret_cast<Entry>(library.Find(absl::StrCat("entry", number).c_str()));
  }
  return kernels;
}

}  // namespace frit::cuda::emulation
