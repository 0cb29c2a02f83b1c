#pragma once

namespace frit::tools {

// From now on, a signal that asks the process to end only makes `WasAskedToStop` true.
void CatchStopSignals();
bool WasAskedToStop();

}  // namespace frit::tools
