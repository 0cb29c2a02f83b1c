// The `interpreter` target: the oracle that passes and other backends are held to.

#include "frit/backends/reference_kernel.h"
#include "frit/hlir/for_each_shape.h"

namespace frit::backends {
namespace {

class Interpreter : public hlir::Backend {
 public:
  bool RunsProgramsAsGiven() const override { return true; }
  bool Accepts(const hlir::Group&, const Target&) const override { return true; }

  std::vector<hlir::BuiltKernel> Build(const std::vector<hlir::Group>& groups,
                                       const hlir::BuildOptions&) const override {
    std::vector<hlir::BuiltKernel> kernels;
    for (const hlir::Group& group : groups) {
      kernels.push_back(hlir::BuildForEachShape(group, BuildReferenceKernel));
    }
    return kernels;
  }
};

const bool kRegistered = hlir::RegisterBackend("interpreter", std::make_unique<Interpreter>());

}  // namespace
}  // namespace frit::backends
