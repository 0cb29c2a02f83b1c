"""Finds the code blocks of Markdown pages.

Usage: blocks.py FOLDER PAGE...  writes each C++ block to FOLDER/NAME.cc.
"""

import dataclasses
import re
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path


@dataclasses.dataclass(frozen=True)
class Block:
    page: Path
    line: int
    # The page and the nearest heading, such as "ops_typed_views". A further block of the same
    # language under that heading gets a number.
    name: str
    language: str
    code: str

    def __str__(self) -> str:
        return f"{self.page}:{self.line}"

    def located_code(self) -> str:
        """Makes a compiler's or Python's errors point into the page."""
        is_cpp = self.language == "cpp"
        start = f'#line {self.line} "{self.page}"\n' if is_cpp else "\n" * (self.line - 1)
        return start + self.code

    def commands(self) -> list[list[str]]:
        """The words of each line of a shell block."""
        lines = self.code.replace("\\\n", " ").splitlines()
        return [words for line in lines if (words := shlex.split(line, comments=True))]


def blocks_in(page: Path) -> list[Block]:
    text = page.read_text()
    stem = (page.parent.name or "readme") if page.stem == "README" else page.stem
    blocks: list[Block] = []
    heading = ""
    for match in re.finditer(r"^##+ ([^\n]*)|^ *```([^\n]*)\n(.*?)^ *```", text, re.M | re.S):
        if match[1] is not None:
            heading = match[1].replace("C++", "cpp")
            continue
        first = name = "_".join(re.findall(r"[a-z0-9]+", f"{stem} {heading}".lower()))
        number = 1
        while any((block.name, block.language) == (name, match[2]) for block in blocks):
            name = f"{first}_{(number := number + 1)}"
        blocks.append(
            Block(page, text.count("\n", 0, match.start(3)) + 1, name, match[2], match[3])
        )
    return blocks


def blocks_of(pages: Iterable[Path], language: str | None = None) -> list[Block]:
    blocks = [block for page in pages for block in blocks_in(page)]
    return [block for block in blocks if language in (None, block.language)]


def write_cpp(folder: Path, pages: Iterable[Path]) -> None:
    """Fails unless cpp_test.cc has a test for each block."""
    tests = Path("tests/docs/cpp_test.cc").read_text()
    for block in blocks_of(pages, "cpp"):
        if f"TEST(Snippet, {block.name})" not in tests:
            sys.exit(f"{block}: add {block.name} to cpp_test.cc and BUILD in tests/docs")
        (folder / f"{block.name}.cc").write_text(block.located_code())


if __name__ == "__main__":
    write_cpp(Path(sys.argv[1]), map(Path, sys.argv[2:]))
