load("//build_defs:rules.bzl", "frit_cc_library")

package(default_visibility = ["//backends/cpu:__subpackages__"])

_AVX2 = [
    "-mavx2",
    "-mfma",
    "-mf16c",
]

# The kernels for quantised weights share the vectors and the epilogue.
frit_cc_library(
    name = "headers",
    hdrs = glob(["*.h"]),
    deps = [
        "//backends/cpu/math",
        "//backends/cpu/packed:routines_header",
        "//frontend/attention:dropout",
    ],
)

# The inner loops of the packed kernels, once for each instruction set.
[
    frit_cc_library(
        name = name,
        testonly = testonly,
        srcs = ["routines.cc"],
        copts = flags + [
            "-DFRIT_ISA=" + name,
            "-DFRIT_LANES=%d" % lanes,
            "-DFRIT_ROUTINES=" + symbol,
            "-ffp-contract=fast",
            # Otherwise g++ leaves a lone chain of sums unfused, which changes an edge's last bits.
            "--param=avoid-fma-max-bits=0",
            "-Wno-psabi",
        ],
        deps = [":headers"],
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
