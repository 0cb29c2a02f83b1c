load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

package(default_visibility = ["//:from_ir"])

frit_cc_library(
    name = "io",
    srcs = [
        "files.cc",
        "safetensors.cc",
    ],
    hdrs = [
        "files.h",
        "safetensors.h",
    ],
    implementation_deps = [
        ":reading",
        ":safetensors_layout",
        ":writing",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":json",
        "//ir/tensor",
    ],
)

frit_cc_library(
    name = "reading",
    srcs = [
        "file_copy.cc",
        "open_file.cc",
    ],
    hdrs = [
        "file_copy.h",
        "open_file.h",
    ],
    implementation_deps = ["//ir/process"],
    deps = [
        ":descriptor",
        "//ir/tensor",
    ],
)

frit_cc_library(
    name = "writing",
    srcs = ["writing.cc"],
    hdrs = ["writing.h"],
    implementation_deps = [":descriptor"],
)

frit_cc_library(
    name = "descriptor",
    hdrs = ["descriptor.h"],
    visibility = ["//visibility:private"],
    deps = ["//ir/tensor"],
)

frit_cc_library(
    name = "safetensors_layout",
    srcs = ["safetensors_layout.cc"],
    hdrs = ["safetensors_layout.h"],
    implementation_deps = [":json"],
    deps = [":reading"],
)

frit_cc_library(
    name = "zip",
    srcs = ["zip_file.cc"],
    hdrs = ["zip_file.h"],
    implementation_deps = [
        ":reading",
        "@libdeflate",
        "@libzip",
    ],
    deps = [":io"],
)

# Tensors in any of the formats that the command and the Python package take.
frit_cc_library(
    name = "tensor_files",
    srcs = [
        "numpy.cc",
        "tensor_files.cc",
    ],
    hdrs = [
        "numpy.h",
        "tensor_files.h",
    ],
    implementation_deps = [
        ":io",
        ":safetensors_layout",
        ":zip",
    ],
    deps = ["//ir/tensor"],
)

frit_cc_library(
    name = "json",
    srcs = ["json.cc"],
    hdrs = ["json.h"],
    deps = [
        "//ir/tensor",
        "@nlohmann_json//:json",
    ],
)

frit_cc_test(
    name = "io_test",
    size = "small",
    srcs = ["io_test.cc"],
    deps = [":io"],
)
