#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "frit/hlir/kernel/generic_form.h"

// Recognises sums of products, which a backend computes with fused multiply-adds and in tiles.
namespace frit::hlir {

// The two factors of each term, if the node is a reduction that sums products.
std::optional<std::array<NodeId, 2>> FactorsOf(const GenericForm& form, NodeId reduction);

// About how many rows use the same values of a node.
int64_t ReuseOf(const GenericForm& form, NodeId id);

// A contraction that sums products is a batch of matrix products, whatever the indices of its
// factors. So a convolution is one too.
struct Product {
  struct Factor {
    NodeId node;
    // The parallel axes that only this factor varies along: the result's rows, or its columns.
    AxisSet own_axes;
  };

  NodeId sum;
  std::array<Factor, 2> factors;
  // The rest of the parallel axes.
  AxisSet batch_axes;
};

// Nothing unless the form is a contraction with one reduction, which sums products, and with no
// full store.
std::optional<Product> ProductOf(const GenericForm& form);

}  // namespace frit::hlir
