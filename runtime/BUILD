load("//build_defs:rules.bzl", "frit_cc_library")

package(default_visibility = ["//:from_runtime"])

frit_cc_library(
    name = "kernel",
    srcs = [
        "host_device.cc",
        "thread_pool.cc",
    ],
    hdrs = [
        "device.h",
        "kernel.h",
        "thread_pool.h",
    ],
    deps = ["//ir:tensor"],
)
