load("//build_defs:rules.bzl", "frit_cc_library")

package(default_visibility = ["//:from_frontend"])

# Ops whose work is a call of a library, or a loop that no kernel form expresses.
frit_cc_library(
    name = "host_ops",
    srcs = glob(["*.cc"]),
    hdrs = [
        "host_ops.h",
        "ordering.h",
    ],
    copts = [
        # g++ 13 takes some of Eigen's scratch for values that are read.
        "-Wno-maybe-uninitialized",
    ],
    implementation_deps = [":private_headers"],
    # So that a program which embeds Frit can have another version of Eigen.
    local_defines = ["Eigen=FritEigen"],
    vectorizes = True,
    deps = ["//ir"],
    alwayslink = True,
)

frit_cc_library(
    name = "private_headers",
    hdrs = [
        "families.h",
        "matrices.h",
    ],
    deps = [
        "//ir",
        "@eigen",
    ],
)
