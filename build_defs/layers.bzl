"""Frit's folders, from the lowest up. A folder may use only itself and those before it."""

LAYERS = [
    "ir",
    "runtime",
    "frontend",
    "hlir",
    "passes",
    "backends",
    "compiler",
    "training",
    "tools",
    "python",
    "release",
]
