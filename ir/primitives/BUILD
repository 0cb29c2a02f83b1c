load("//build_defs:rules.bzl", "frit_cc_library")

package(default_visibility = ["//:from_ir"])

frit_cc_library(
    name = "primitives",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = ["-ftree-vectorize"],
    implementation_deps = ["//ir/process"],
    deps = [
        "//ir/core",
        "//ir/reference:evaluate",
    ],
    alwayslink = True,
)
