load("//build_defs:rules.bzl", "frit_cc_library")

package(default_visibility = ["//backends/cpu:__subpackages__"])

_AVX2 = [
    "-mavx2",
    "-mfma",
    "-mf16c",
]

frit_cc_library(
    name = "routines_header",
    hdrs = ["routines.h"],
    deps = ["//backends/gemm:ops"],
)

[
    frit_cc_library(
        name = name,
        testonly = testonly,
        srcs = ["simd_routines.cc"],
        hdrs = ["vector.h"],
        copts = flags + [
            "-DFRIT_LANES=%d" % lanes,
            "-DFRIT_ROUTINES=" + symbol,
            "-ffp-contract=fast",
            "-Wno-psabi",
        ],
        deps = [":routines_header"],
    )
    for name, symbol, lanes, flags, testonly in [
        ("avx2", "kAvx2Routines", 8, _AVX2, False),
        (
            "avx512",
            "kAvx512Routines",
            16,
            _AVX2 + ["-mavx512f"],
            False,
        ),
        # AVX-512's tiles and panels in AVX2's instructions, so that any machine can test them.
        (
            "wide_avx2",
            "kWideAvx2Routines",
            16,
            _AVX2 + ["-O1"],
            True,
        ),
    ]
]

# Frit's own kernels over packed weights, for what oneDNN lacks or runs well below the peak.
frit_cc_library(
    name = "packed",
    srcs = [
        "attention.cc",
        "gemm.cc",
        "routines.cc",
        "tapwise.cc",
        "weights.cc",
        "winograd.cc",
    ],
    hdrs = [
        "attention.h",
        "gemm.h",
        "partition.h",
        "patches.h",
        "tapwise.h",
        "weights.h",
        "winograd.h",
    ],
    implementation_deps = ["//ir/process"],
    deps = [
        ":avx2",
        ":avx512",
        ":routines_header",
        "//backends/cpu:isa",
        "//backends/gemm:ops",
        "//hlir:backend",
        "//runtime",
    ],
)
