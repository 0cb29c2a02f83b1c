load("//build_defs:rules.bzl", "frit_cc_library")

package(default_visibility = ["//backends/cpu:__subpackages__"])

_AVX2 = [
    "-mavx2",
    "-mfma",
    "-mf16c",
]

_AVX512 = [
    "-mavx512f",
    "-mavx512bw",
    "-mavx512vl",
    "-mavx512vnni",
]

frit_cc_library(
    name = "headers",
    hdrs = glob(["*.h"]),
    deps = [
        "//backends/cpu/packed/simd:headers",
        "//backends/cpu/quantized:routines_header",
    ],
)

# The inner loops of the kernels for quantised weights, once for each instruction set.
[
    frit_cc_library(
        name = name,
        testonly = name.startswith("emulated"),
        srcs = ["routines.cc"],
        copts = _AVX2 + flags + [
            # These namespaces must differ from those of //backends/cpu/packed/simd.
            "-DFRIT_ISA=bytes_" + name,
            "-DFRIT_LANES=%d" % lanes,
            "-DFRIT_HAS_DOTS=%d" % int(name != "avx2"),
            "-DFRIT_ROUTINES=k%sRoutines" % symbol,
            "-DFRIT_FLOAT_ROUTINES=k%sRoutines" % floats,
            "-ffp-contract=fast",
            "--param=avoid-fma-max-bits=0",
            "-Wno-psabi",
        ],
        deps = [":headers"],
    )
    for name, symbol, floats, lanes, flags in [
        ("avx2", "Avx2", "Avx2", 8, []),
        (
            "avx_vnni",
            "AvxVnni",
            "Avx2",
            8,
            ["-mavxvnni"],
        ),
        ("avx512_vnni", "Avx512Vnni", "Avx512", 16, _AVX512),
        # The same tiles in AVX2's instructions, so that any machine can test them.
        ("emulated_avx_vnni", "EmulatedAvxVnni", "Avx2", 8, []),
        ("emulated_avx512_vnni", "EmulatedAvx512Vnni", "WideAvx2", 16, []),
    ]
]
