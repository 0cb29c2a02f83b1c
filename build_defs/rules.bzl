"""The rules that Frit's own targets are written with."""

# g++ 13 takes every reference that is reached through a handle, such as a Value, for dangling.
_WARNINGS = ["-Wall", "-Wextra", "-Werror", "-Wno-missing-field-initializers", "-Wno-dangling-reference"]
_ABSL = Label("//third_party:absl")
_PYTHON = Label("@frit_python_env//:python")

def _warnings():
    # A consumer's compiler may have warnings that the pinned one lacks.
    return _WARNINGS if native.repository_name() == "@" else []

def frit_cc_library(name, deps = [], copts = [], **kwargs):
    """A library whose headers are included as frit/PACKAGE/FILE.h. Abseil is implied."""
    native.cc_library(
        name = name,
        copts = _warnings() + copts,
        include_prefix = "frit",
        strip_include_prefix = "/",
        linkstatic = True,
        deps = deps + [_ABSL],
        **kwargs
    )

def frit_cc_binary(name, deps = [], copts = [], **kwargs):
    native.cc_binary(name = name, copts = _warnings() + copts, deps = deps + [_ABSL], **kwargs)

def frit_cc_test(name, deps = [], copts = [], **kwargs):
    """A GoogleTest binary. Its own sources are not optimised, which halves their compile time."""
    native.cc_test(
        name = name,
        copts = _warnings() + ["-O0", "-U_FORTIFY_SOURCE"] + copts,
        deps = deps + [_ABSL, Label("@com_google_googletest//:gtest_main")],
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
