#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <functional>
#include "frit/hlir/graph.h"
#include "frit/ir/target.h"
#include "frit/runtime/kernel.h"

namespace frit::runtime {
// Declared in frit/runtime/machine.h.
struct Machine;
const Machine& ThisMachine();
}  // namespace frit::runtime

namespace frit::hlir {

class Artifacts;
// Artifacts that store nothing, so that all code is generated and all weights are packed anew.
Artifacts* NoArtifacts();

// How a GPU's libraries are called. A `.fritx` file records these.
struct LibraryOptions {
  // Times the best candidates for each matmul and takes the fastest. Results may then differ in
  // their last bits between machines, and between processes that share no cache.
  bool autotune = false;
  // Attention's gradient repeats bit for bit if that needs at most this much working memory.
  int64_t deterministic_megabytes = 256;

  bool operator==(const LibraryOptions&) const = default;
};

// What a backend and its external APIs build kernels for.
struct BuildOptions {
  Target target;
  // Compiles the kernels, and is the pool that they are tuned for and later run on.
  std::shared_ptr<runtime::ThreadPool> pool;
  // If not empty, each generated kernel's source is written to this folder.
  std::string dump_dir;
  // As in `CompileOptions`.
  bool allow_tf32 = false;
  // Where to get machine code and packed weights.
  Artifacts* artifacts = NoArtifacts();
  // The host whose caches the kernels are tuned for.
  const runtime::Machine* machine = &runtime::ThisMachine();
  LibraryOptions libraries;
  // As in `CompileOptions`. It is for what a kernel works out only once it has the device.
  std::string cache_dir;
};

// A kernel's promise that it gives the right result if `writes[write]` is the very memory of
// `reads[read]`. The compiler uses that to update state in place.
struct Overwrite {
  int read = 0;
  int write = 0;
  bool operator==(const Overwrite&) const = default;
};

// A kernel, and the values to pass it. Each is dense, is aligned only to its elements' size, and
// has no spare bytes around it. Reads may overlap one another. A write overlaps no other buffer,
// unless `overwrites` allows it.
struct BuiltKernel {
  std::shared_ptr<const runtime::Kernel> kernel;
  Values reads;
  // Host data that the kernel brings along, such as packed weights. It is passed after `reads`.
  Tensors constants;
  Values writes;
  // The message for each check that the kernel makes at run time.
  std::vector<std::string> checks;
  std::vector<Overwrite> overwrites;
  // Whether, run in place, it writes nothing if one of its checks fails, or if the run has already
  // failed.
  bool checks_before_writing = false;
  // For a group with symbolic sizes: builds the kernel for one call's sizes, and generates no code.
  // Its result replaces all of the fields above, which hold for the hints. It may be called from
  // any thread while the group's graph and the `BuildOptions::artifacts` live.
  std::function<BuiltKernel(const SizeValues&)> for_sizes;
  // Whether `for_sizes` is right where an operand that `MayBeEmpty` is empty, and a result is not.
  // Otherwise such a call gets a program of its own. A kernel whose results are all empty is left
  // out.
  bool takes_empty_operands = false;
  // If set, `kernel` only starts the work, and this waits for it. It gets the same buffers, and
  // runs just before the first kernel that needs a result.
  std::shared_ptr<const runtime::Kernel> finish;
};

// The places in a default pipeline where a backend may add passes.
enum class PipelinePoint {
  // Program passes that match composites.
  kBeforeDecomposer,
  // Program passes that turn matmuls into library calls. Dropped when those are disabled.
  kGemmRewriting,
  // Program passes, after GEMM rewriting and before AutoBroadcast.
  kBeforeAutoBroadcast,
  // Graph passes, after ConstantFolding and DenseMergePass.
  kBeforeCustomCalls,
  // Graph passes, just before fusion.
  kBeforeFusion,
};

// What the compiler needs from a target. Its methods throw on failure.
class Backend {
 public:
  virtual ~Backend() = default;

  // Registered pass names.
  virtual std::vector<std::string> PassesAt(PipelinePoint /*point*/, bool /*inference*/) const {
    return {};
  }
  // Whether Decomposer leaves this composite whole, for the backend's passes and APIs to take. If
  // none of them does, it is decomposed before fusion.
  virtual bool KeepsWhole(const Op& /*composite*/) const { return false; }

  // True for a target that serves as a reference, like the interpreter. `Compile` then runs no pass
  // unless asked to, and `Build` gets every op as it stands: composites, implicit broadcasts and
  // other targets' custom calls too.
  virtual bool RunsProgramsAsGiven() const { return false; }

  // Whether `Build` can make one good kernel of these ops. Fusion forms no other group.
  virtual bool Accepts(const Group& group, const Target& target) const = 0;
  // One kernel for each group. A group is one that `Accepts` approved, or any single primitive
  // other than data and control flow. Custom calls go to the `ExternalApiRegistry` instead. Where
  // sizes are symbolic, a backend either sets `for_sizes` or pins them by reading them as integers.
  virtual std::vector<BuiltKernel> Build(const std::vector<Group>& groups,
                                         const BuildOptions& options) const = 0;
  virtual std::shared_ptr<runtime::Device> device() const { return runtime::HostDevice(); }

  // What an empty `arch` stands for on this machine. A `.fritx` file records it.
  virtual std::string DefaultArch() const { return ""; }
  // Running totals for the whole process, by name. `frit bench` prints what one run adds.
  virtual std::map<std::string, int64_t> Counters() const { return {}; }

  // Graph passes that see the groups which fusion has formed.
  virtual std::vector<std::string> PassesAfterFusion() const { return {}; }

  // Whether this matmul, convolution or gradient of one, in f32, would be faster in bf16 on
  // hardware that has that. MixedPrecision leaves the others alone.
  virtual bool GainsFromBf16(const Op& /*product*/) const { return true; }
};

// Returns true, so that it can initialise a static in a target with `alwayslink`.
bool RegisterBackend(std::string target_key, std::unique_ptr<Backend> backend);
// Throws, listing the targets that this binary has, if `target_key` is not one.
const Backend& GetBackend(std::string_view target_key);
std::vector<std::string> TargetKeys();

}  // namespace frit::hlir
