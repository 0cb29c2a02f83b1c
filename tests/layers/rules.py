"""Which of Frit's Bazel targets may depend on which."""

import dataclasses
from collections.abc import Iterator, Sequence

# They serve every layer.
_BUILD_SUPPORT = {"", "build_defs", "third_party"}
# The shells assemble whole programs, so they may choose backends.
_FIRST_SHELL = "tools"
# A label that a release promised, and that forwards to what has since moved to a higher layer.
_FORWARDS = "released_label"


@dataclasses.dataclass(frozen=True)
class Target:
    label: str
    uses: Sequence[str]
    tags: Sequence[str] = ()


def _folders(label: str) -> list[str]:
    return label.removeprefix("//").partition(":")[0].split("/")


def _backend(label: str, backends: set[str]) -> str | None:
    top, *below = _folders(label)
    return below[0] if top == "backends" and below and below[0] in backends else None


def violations(
    targets: list[Target], layers: list[str], hosts: dict[str, str | None]
) -> Iterator[str]:
    """`hosts` has every backend's folder, with the one other backend that it may run on."""
    forwarding = {target.label for target in targets if _FORWARDS in target.tags}
    for target in targets:
        top = _folders(target.label)[0]
        if top not in layers or target.label in forwarding:
            continue
        is_shell = layers.index(top) >= layers.index(_FIRST_SHELL)
        own = _backend(target.label, set(hosts))
        for used in target.uses:
            used_top = _folders(used)[0]
            if used_top in _BUILD_SUPPORT:
                continue
            backend = _backend(used, set(hosts))
            is_host = own is not None and used == f"//backends/{hosts[own]}:{hosts[own]}"
            if used_top not in layers or layers.index(used_top) > layers.index(top):
                yield f"{target.label} uses {used}, which is in a higher layer"
            elif used in forwarding and not is_shell:
                yield f"{target.label} uses {used}, which forwards to a higher layer"
            elif backend not in (None, own) and not is_shell and not is_host:
                yield f"{target.label} uses {used}, which belongs to the {backend} backend"
