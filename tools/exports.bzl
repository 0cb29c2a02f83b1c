"""Linker options for the binaries that share Frit's symbols: the libraries, the command and the extension."""

# A target with EXPORT_FRIT needs this among its `additional_linker_inputs`.
EXPORTS_SCRIPT = "//tools:exports"
EXPORT_FRIT = ["-Wl,--version-script=$(location %s)" % EXPORTS_SCRIPT]

# Links the parts that nothing in the binary itself calls. Only mold and lld have the option.
KEEP_ALL_OF_FRIT = ["-Wl,--undefined-glob=_ZN4frit*"]
