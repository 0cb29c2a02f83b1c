#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "frit/backends/cuda/codegen/gpu.h"
#include "frit/backends/cuda/codegen/source.h"
#include "frit/backends/cuda/codegen/vectors.h"
#include "frit/hlir/backend.h"

namespace frit::cuda {

// A form, where its buffers are, and the GPU that runs it.
struct BoundForm {
  hlir::GenericForm form;
  std::vector<Pointer> pointers;
  Ints alignments;
  GpuDescription gpu;
  // As in `PlanForm`.
  std::optional<std::vector<hlir::Overwrite>> in_place;
};

// What a thread does at one vector of points.
struct Work {
  Vector vector;
  // Expressions for the nodes that need not be computed. `l` is the lane.
  std::map<hlir::NodeId, std::string> known;
  std::vector<hlir::GenericStore> stores;
  // The stores happen only under this condition, unless it is empty.
  std::string guard;
  // `use` adds code for each lane, in which these nodes have names.
  std::vector<hlir::NodeId> wanted;
  std::function<void()> use;
};

// The text of a kernel for a form. A schedule gives each thread its points, by declaring `i0`,
// `i1`, ... for the axes, and this turns the nodes into statements.
class FormSource : public Source {
 public:
  explicit FormSource(const BoundForm& bound);

  // Declares the axes' variables from a row-major count, in which the vector's axis comes last.
  void Decode(std::string_view counter, hlir::AxisSet axes, Vector vector = {});
  // Declares variables, so each call needs a scope of its own.
  void Emit(const Work& work);

  // For `Work::use`. An expression that needs no parentheses.
  std::string Name(hlir::NodeId id);

 private:
  bool IsPacked(const hlir::GenericNode& node) const;
  std::string Offset(const hlir::GenericAffine& index);
  std::string Expression(hlir::NodeId id);
  void Define(hlir::NodeId id);
  void StoreLane(const hlir::GenericStore& store);
  std::string PackType(int buffer) const;

  const hlir::GenericForm& form_;
  const Ints& alignments_;
  // These hold during `Emit`.
  const Work* work_ = nullptr;
  std::vector<bool> varies_by_lane_;
  bool is_in_lane_loop_ = false;
};

// The lane within a vector, in `Work::known` and `Work::use`.
inline std::string_view LaneOf(Vector vector) { return vector.lanes > 1 ? "l" : "0"; }

}  // namespace frit::cuda
