#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "frit/hlir/graph.h"
#include "frit/hlir/kernel/form.h"
#include "frit/ir/sizes/symbols.h"

// The kernel form with sizes that may be symbolic, which Frit's own code generators work on.
// Nothing here or in them needs a guard: what cannot be shown of every call is left to run time.
namespace frit::hlir {

using GenericAxis = AxisOver<Size>;
using GenericAffine = AffineOver<Size>;
using GenericNode = NodeOver<Size>;
using GenericStore = StoreOver<Size>;
using GenericForm = FormOver<Size>;

int CostOf(const GenericNode& node);
std::string ToString(const GenericForm& form);

// For cost models.
inline int64_t TypicalExtent(const GenericForm& form, AxisSet set) {
  return form.Extent(set).estimate();
}
inline bool IsUnit(const Size& stride) { return Same(stride, 1) || Same(stride, -1); }
// What must be under 2^31 for 32-bit loop counters and offsets to do.
Sizes IndexSpansOf(const GenericForm& form);

// As `LoweredGroup`.
struct GenericGroup {
  GenericForm form;
  Values reads;
  Values writes;
  std::vector<std::string> checks;
};

// As `Lower`. If the group has a form only at its hints, this pins it where `may_pin`.
std::optional<GenericGroup> LowerGeneric(const Group& group, bool may_pin = true);

KernelForm Pinned(const GenericForm& form);

// A form over symbols of its own, whose text says all that its code may rely on. So the code can be
// stored under that text, and serve any model.
struct ParametricForm {
  GenericForm form;
  // Null if no size is symbolic.
  std::shared_ptr<Symbols> parameters;
  // The value of each parameter, in the graph's symbols.
  Sizes arguments;

  std::string ToString() const;
};
ParametricForm Parametrize(const GenericForm& form);

}  // namespace frit::hlir
