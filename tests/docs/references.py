"""Checks that the links, Bazel labels, scripts and scripts' flags in the docs exist.

It needs the whole checkout and Bazel, which a Bazel test has not, so .ci/run runs it.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from tests.docs.blocks import blocks_in, blocks_of

# Programs that are not files of the checkout. python_and_shell_test.py runs Frit's commands, and
# .ci/packages runs pip, the compiler and the archive's command as the docs do.
# `hf` only downloads a model.
OTHER_PROGRAMS = {
    "frit",
    "bazel-bin/tools/frit",
    "$FRIT/bin/frit",
    "bundle/run",
    "pip",
    "c++",
    "hf",
}
# Scripts that leave their flags to another file.
PARSERS = {
    "benchmarks/at_scale/run": "benchmarks/at_scale/main.py",
    "benchmarks/callers/run": "benchmarks/callers/main.py",
    "benchmarks/ops/run": "benchmarks/ops/main.py",
    "benchmarks/run": "benchmarks/main.py",
}


def output_of(*command: str) -> list[str]:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split()


def prose_of(page: Path) -> str:
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors_of(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page: Path) -> Iterator[str]:
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            yield f"{page}: the link to {path}#{anchor} leads nowhere"


def broken_commands(page: Path) -> Iterator[str]:
    for block in blocks_of([page], "sh"):
        for words in block.commands():
            program, *arguments = words[1:] if words[0].endswith("/bin/python") else words
            if program in OTHER_PROGRAMS or program == "./bazelw":
                continue
            if not Path(program).is_file():
                yield f"{block}: there is no script {program}"
                continue
            parser = Path(PARSERS.get(program, program)).read_text()
            for flag in (word.partition("=")[0] for word in arguments if word.startswith("--")):
                if f'"{flag}"' not in parser:
                    yield f"{block}: {program} has no flag {flag}"


def untested_pages(pages: list[Path]) -> Iterator[str]:
    labels = output_of("./bazelw", "query", "deps(//tests/docs:pages)")
    tested = {Path(label.replace(":", "/").lstrip("/")) for label in labels}
    for page in pages:
        if page not in tested and blocks_in(page):
            yield f"{page} has code, so add it to //tests/docs:pages"


def main() -> None:
    pages = list(map(Path, output_of("git", "ls-files", "*.md", ":!tests/releases")))
    text = "\n".join(page.read_text() for page in pages)
    # The query fails, naming the label, if one does not exist.
    labels = set(re.findall(r"(?<=[ `])//[a-z][\w/]*(?::[\w.]*\w)?", text))
    output_of("./bazelw", "query", f"set({' '.join(sorted(labels))})")
    problems = list(untested_pages(pages))
    for page in pages:
        problems += [*broken_links(page), *broken_commands(page)]
    sys.exit("\n".join(problems) or None)


if __name__ == "__main__":
    main()
