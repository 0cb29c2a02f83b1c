#pragma once

#include <memory>

#include "frit/runtime/process_group.h"

namespace frit::runtime {

// All the processes that `mpirun` has started. It loads an MPI library with the standard ABI, such
// as MPICH 5's, and throws if there is none. Only one may be made.
std::unique_ptr<ProcessGroup> StartMpi();
// For every rank to call, once all exchanges are finished. If a process ends without it, the
// launcher ends the others.
void FinishMpi();

}  // namespace frit::runtime
