#pragma once

namespace frit::tools {

// The `frit` command, with the backends, importers and passes that the binary links. Returns the
// exit status.
int RunCommandLine(int argc, char** argv);

}  // namespace frit::tools
