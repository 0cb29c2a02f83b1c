#pragma once

#include <vector>

#include "frit/hlir/kernel/generic_form.h"

// Which accesses of a form can move several elements at once.
namespace frit::cuda {

// A thread works on this many neighbouring points along the axis. They divide its extent.
struct Vector {
  int axis = -1;
  int64_t lanes = 1;
};

// A load or a store.
struct Access {
  int buffer;
  const hlir::GenericAffine* index;
  int64_t width;
  // About as many as it reaches.
  int64_t bytes;
};
std::vector<Access> AccessesOf(const hlir::GenericForm& form);

// Whether the lanes are neighbours in memory, and start at a multiple of their size.
bool IsPackable(const hlir::GenericForm& form, const Ints& alignments, int buffer,
                const hlir::GenericAffine& index, Vector vector);

// As many lanes as make the main accesses 16 bytes wide, where extents and alignments allow it.
Vector VectorAlong(const hlir::GenericForm& form, const Ints& alignments, int axis);

// For each node, whether its value can differ between the lanes of one vector.
std::vector<bool> VariesByLane(const hlir::GenericForm& form, Vector vector);

// The number of vectors that these axes span.
Size CountVectors(const hlir::GenericForm& form, hlir::AxisSet axes, Vector vector);

}  // namespace frit::cuda
