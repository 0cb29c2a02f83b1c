#include "frit/tools/command_line.h"

int main(int argc, char** argv) { return frit::tools::RunCommandLine(argc, argv); }
