exports_files(
    ["transformer_block.frit"],
    visibility = ["//tools:__pkg__"],
)

# Compiles the bundled model, and prints what was fused and how fast it ran.
sh_binary(
    name = "quickstart",
    srcs = ["quickstart.sh"],
    args = [
        "$(rootpath //tools:frit)",
        "$(rootpath transformer_block.frit)",
    ],
    data = [
        "transformer_block.frit",
        "//tools:frit",
    ],
)
