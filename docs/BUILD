exports_files(glob(["*.md"]))

filegroup(
    name = "pages",
    srcs = glob(["*.md"]),
    visibility = ["//tests/docs:__pkg__"],
)
