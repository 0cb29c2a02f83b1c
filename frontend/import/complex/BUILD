load("//build_defs:rules.bzl", "frit_cc_library")

# ATen's ops on complex tensors, for .pt2 files and torch.compile. tests/ops holds them to PyTorch.
frit_cc_library(
    name = "complex",
    srcs = glob(["*.cc"]),
    hdrs = [
        "call.h",
        "rules.h",
    ],
    copts = ["-O1"],
    visibility = [
        "//frontend/import:__subpackages__",
        "//python:__pkg__",
    ],
    deps = [
        "//frontend/import:default_dtype",
        "//frontend/ops",
        "//ir",
    ],
)
