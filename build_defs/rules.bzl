"""The rules that Frit's own targets are written with."""

load(":moved_headers.bzl", "old_include_paths")

# g++ 13 takes every reference that is reached through a handle, such as a Value, for dangling.
_WARNINGS = ["-Wall", "-Wextra", "-Werror", "-Wno-missing-field-initializers", "-Wno-dangling-reference"]
_ABSL = Label("//third_party:absl")
_PYTHON = Label("@frit_python_env//:python")

# Another workspace may build Frit with another compiler, which may have other warnings.
def _is_own_build():
    return native.repository_name() == "@"

def _own_copts(precompiled = True):
    common_headers = ["-include", "$(BINDIR)/build_defs/precompiled.h"] if precompiled else []
    return _WARNINGS + common_headers if _is_own_build() else []

def _own_deps():
    return ["//build_defs:precompiled"] if _is_own_build() else []

# At -O2, g++ leaves most loops scalar. Clang does not, and refuses the second flag.
def _vectorizing_copts():
    return select({
        Label("//build_defs:clang"): [],
        "//conditions:default": ["-ftree-vectorize", "-fvect-cost-model=dynamic"],
    })

def frit_cc_library(name, hdrs = [], deps = [], implementation_deps = [], copts = [], vectorizes = False, **kwargs):
    """A library whose headers are included as frit/PACKAGE/FILE.h. Abseil is implied."""

    # Headers cannot be precompiled once for several instruction sets.
    precompiled = not any([flag.startswith("-m") for flag in copts])
    native.cc_library(
        name = name,
        hdrs = hdrs,
        copts = _own_copts(precompiled) + (_vectorizing_copts() if vectorizes else []) + copts,
        # An include folder with no headers could only offer links left by an earlier build.
        include_prefix = "frit" if hdrs else None,
        strip_include_prefix = "/" if hdrs else None,
        linkstatic = True,
        deps = deps + [_ABSL] + old_include_paths(name + "_old_paths", hdrs),
        implementation_deps = implementation_deps + _own_deps(),
        **kwargs
    )

def frit_cc_binary(name, deps = [], copts = [], **kwargs):
    native.cc_binary(name = name, copts = _own_copts() + copts, deps = deps + [_ABSL] + _own_deps(), **kwargs)

def frit_cc_test(name, deps = [], copts = [], **kwargs):
    """A GoogleTest binary. Its own sources are not optimised, which halves their compile time."""
    native.cc_test(
        name = name,
        copts = _own_copts() + ["-O0", "-U_FORTIFY_SOURCE"] + copts,
        deps = deps + [_ABSL, Label("@com_google_googletest//:gtest_main")] + _own_deps(),
        **kwargs
    )

def frit_cc_proto_library(name, src, **kwargs):
    """The C++ classes of one .proto file, included as frit/PACKAGE/FILE.pb.h."""
    stem = src.removesuffix(".proto")
    protoc = Label("@com_google_protobuf//:protoc")
    native.genrule(
        name = name + "_sources",
        srcs = [src],
        outs = [stem + ".pb.cc", stem + ".pb.h"],
        cmd = "$(location %s) -I$$(dirname $<) --cpp_out=$(RULEDIR) $<" % protoc,
        tools = [protoc],
    )
    native.cc_library(
        name = name,
        srcs = [stem + ".pb.cc"],
        hdrs = [stem + ".pb.h"],
        include_prefix = "frit",
        strip_include_prefix = "/",
        deps = [Label("@com_google_protobuf//:protobuf")],
        **kwargs
    )

def frit_py_test(name, srcs, data = [], python = _PYTHON, **kwargs):
    """Runs pytest on `srcs` in a pinned Python environment. Imported modules go in `data`."""
    native.sh_test(
        name = name,
        srcs = [Label("//build_defs:run_python.sh")],
        args = ["$(rootpath %s)" % python, "-m", "pytest", "-q", "-p", "no:cacheprovider"] +
               ["$(rootpath %s)" % src for src in srcs],
        data = srcs + data + [python],
        **kwargs
    )

def frit_py_binary(name, module, data = [], **kwargs):
    """Runs `module` in the pinned Python environment. It and its imports go in `data`."""
    native.sh_binary(
        name = name,
        srcs = [Label("//build_defs:run_python.sh")],
        args = ["$(rootpath %s)" % _PYTHON, "-m", module],
        data = data + [_PYTHON],
        **kwargs
    )
