load("//build_defs:rules.bzl", "frit_cc_binary", "frit_cc_library", "frit_py_binary")

package(default_testonly = True)

frit_cc_library(
    name = "target",
    srcs = [
        "mutators.cc",
        "target.cc",
    ],
    hdrs = ["mutators.h"],
    copts = ["-O1"],
    deps = [
        "//backends/gemm:ops",
        "//compiler/fritx:loaded_file",
        "//frontend/import:proto",
        "//frontend/import:text",
        "//frontend/import/onnx",
        "//frontend/import/pt2",
        "//ir/io:json",
        "//ir/io:tensor_files",
        "//tests/fuzz:dice",
        "@com_google_protobuf//:protobuf",
        "@libzip",
    ],
    alwayslink = True,
)

# It needs Clang: see .ci/sanitize.
frit_cc_binary(
    name = "readers",
    linkopts = ["-fsanitize=fuzzer"],
    tags = ["manual"],
    deps = [":target"],
)

frit_py_binary(
    name = "seeds",
    data = [
        "seeds.py",
        "//tests:harness",
        "//tests/ops:cases",
    ],
    module = "tests.fuzz.readers.seeds",
)
