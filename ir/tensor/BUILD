load("//build_defs:rules.bzl", "frit_cc_library")

package(default_visibility = ["//:from_ir"])

frit_cc_library(
    name = "tensor",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = ["-ftree-vectorize"],
    deps = ["//ir:base"],
)
