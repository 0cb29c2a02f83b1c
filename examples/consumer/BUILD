cc_binary(
    name = "main",
    srcs = ["main.cc"],
    deps = [
        "@com_github_gflags_gflags//:gflags",
        "@com_google_absl//absl/status:statusor",
        "@frit//backends/cpu",
        "@frit//compiler",
        "@frit//frontend:builder",
        "@frit//passes",
        "@frit//passes:flags",
        "@frit//passes:pass",
    ],
)
