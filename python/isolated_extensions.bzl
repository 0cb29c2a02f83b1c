"""Extension modules that can share a process with PyTorch."""

def isolated_extensions(name, srcs, folder, libraries):
    """Copies modules to `folder`, with private copies of the `libraries` that would clash."""
    native.genrule(
        name = name,
        srcs = srcs,
        outs = ["%s/%s" % (folder, src) for src in srcs] +
               ["%s/lib/lib%s-frit.so" % (folder, library) for library in libraries],
        cmd = "$$(readlink -f $(location @frit_build_env//:python)) " +
              "$(location //build_defs:private_libraries.py) $(RULEDIR)/%s $(SRCS)" % folder,
        tools = [
            "//build_defs:private_libraries.py",
            "@frit_build_env//:python",
        ],
    )
