cc_binary(
    name = "main",
    srcs = ["main.cc"],
    deps = [
        "@com_github_gflags_gflags//:gflags",
        "@com_google_absl//absl/status:statusor",
        "@frit//backends:compile",
        "@frit//backends/cpu",
        "@frit//frontend:builder",
        "@frit//passes",
        "@frit//passes:flags",
        "@frit//passes:pass",
    ],
)
