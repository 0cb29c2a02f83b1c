"""Times every op that Frit supports beside PyTorch eager, and lists those that are slow."""

import argparse
import contextlib
import json
import re
import statistics
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.building import build_package
from benchmarks.ops.cases import FAMILIES, NOT_COMPARED
from benchmarks.report import header, number, row
from benchmarks.results import FRIT
from benchmarks.schedule import ContenderError

EAGER = "eager"
# Each is a route into Frit and a dtype.
SETTINGS = (
    *(f"forward-{dtype}" for dtype in ("float32", "bfloat16", "float64", "int64")),
    *("trainer-float32", "compile-float32"),
)
# Frit's time over eager's.
SLOW = 1.5
# Ties and kinks move a few elements.
MOST_DIFFERING = 0.01


@dataclass
class Result:
    setting: str
    family: str
    case: str
    frit_ms: float = 0
    eager_ms: float = 0
    problem: str = ""
    # Frit need not take every dtype and gradient that eager does, so long as it says so.
    is_refused: bool = False

    @property
    def ratio(self) -> float:
        return self.frit_ms / self.eager_ms

    @property
    def is_compared(self) -> bool:
        is_open = self.setting in NOT_COMPARED and re.search(NOT_COMPARED[self.setting], self.case)
        return self.family != "random" and not is_open


def measure(bench: Bench, pending: list[Result]) -> Iterator[Result]:
    """Takes from `pending` until it is empty or a worker dies. Leaves out what eager cannot do."""
    with contextlib.ExitStack() as stack:
        workers = {each: stack.enter_context(bench.worker(each)) for each in (EAGER, FRIT)}
        while pending:
            result = pending.pop(0)
            route, dtype = result.setting.split("-")
            question = ["prepare", result.case, dtype, route]
            try:
                prepared = workers[EAGER].ask(question)
                if "failure" in prepared and result.setting != SETTINGS[0]:
                    continue
                if "failure" not in prepared:
                    prepared = workers[FRIT].ask(question)
                result.problem = prepared.get("failure", "")
                result.is_refused = prepared.get("is_refusal") and result.setting != SETTINGS[0]
                if not result.problem:
                    times = bench.in_turns(workers, "time")
                    result.frit_ms, result.eager_ms = times[FRIT]["ms"], times[EAGER]["ms"]
                    if prepared["difference"] > MOST_DIFFERING and result.is_compared:
                        result.problem = f"{prepared['difference']:.0%} of the elements differ"
            except ContenderError as error:
                result.problem = str(error)
                yield result
                return
            yield result


def summary(results: list[Result]) -> Iterator[str]:
    yield header(["setting", "cases", "Frit / eager", f"over {SLOW}", "slowest"])
    for setting in dict.fromkeys(each.setting for each in results):
        ratios = [each.ratio for each in results if each.setting == setting and each.eager_ms]
        if ratios:
            mean, slow = statistics.geometric_mean(ratios), sum(each > SLOW for each in ratios)
            yield row([setting, str(len(ratios)), number(mean), str(slow), number(max(ratios))])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=SETTINGS)
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--only", default="", help="a regular expression for the cases to time")
    parser.add_argument("--all", action="store_true", help="also list the cases that are not slow")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path, help="gets every result")
    parser.add_argument("--package", type=Path, help="holds `frit`, which is then not built")
    flags = parser.parse_args()
    pending = [
        Result(setting, family, case)
        for setting in flags.settings
        for family in flags.families
        for case in FAMILIES[family]
        if re.search(flags.only, case)
    ]
    results = []
    with tempfile.TemporaryDirectory(prefix="frit-ops-") as folder:
        package = flags.package or build_package(Path(folder))
        bench = Bench(Path(folder), package, flags.threads, flags.rounds, "benchmarks.ops.worker")
        print(header(["setting", "case", "Frit, ms", "eager, ms", "Frit / eager", "problem"]))
        while pending:
            for each in measure(bench, pending):
                results.append(each)
                if flags.all or each.problem or each.ratio > SLOW:
                    times = [f"{each.frit_ms:.3g}", f"{each.eager_ms:.3g}"]
                    ratio = number(each.ratio if each.eager_ms else None)
                    print(row([each.setting, each.case, *times, ratio, each.problem]), flush=True)
    print("", *summary(results), sep="\n")
    if flags.json:
        flags.json.write_text(json.dumps(list(map(asdict, results)), indent=1))
    sys.exit(any(each.problem and not each.is_refused for each in results))


if __name__ == "__main__":
    main()
