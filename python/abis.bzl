"""The builds of the extension module."""

# From each ABI to the suffix of its file. nanobind can use the stable ABI only from Python 3.12 on,
# so 3.11 has a module of its own, which it prefers to the other.
PYTHON_ABIS = {
    "cp311": "cpython-311-x86_64-linux-gnu",
    "stable": "abi3",
}
