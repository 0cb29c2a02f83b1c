"""Writes docs/opinfo.md: how many of OpInfo's ops pass on each route, and why the rest fail."""

import argparse
import collections
import dataclasses
import json
import logging
import multiprocessing
import re
import sys
import warnings
from pathlib import Path

import torch

from tests.opinfo import survey
from tests.opinfo.judge import Outcome, Verdict
from tests.opinfo.routes import ROUTES
from tests.opinfo.samples import OPS

SAMPLES = 12
_TITLES = {"export": "`.pt2`", "train": "`Trainer`", "compile": "strict `torch.compile`"}
_INTRODUCTION = f"""# OpInfo coverage

<!-- bazel run //tests/opinfo:coverage -- $PWD/docs/opinfo.md writes this page. -->

Each op of [PyTorch's OpInfo database](ops.md#pytorchs-opinfo-database) is run on up to {SAMPLES} of
its samples, in f32 or else in the first dtype that it takes. It passes on a route if PyTorch traces
a sample and every sample that it traces is right. `Trainer` gets only the ops that have a gradient.
The database is that of PyTorch {torch.__version__.split("+")[0]}.
"""


@dataclasses.dataclass
class Finding:
    op: str
    route: str
    outcome: str
    reason: str
    # Each sample that is wrong, or that raises what is not Frit's error.
    faults: list[str]


def reason_of(verdict: Verdict) -> str:
    """Its message, without the places and the types that differ from sample to sample."""
    text = re.sub(r"^\S*model\.pt2: |[^\n]*(unsupported ops?|not supported):\n", "", verdict.detail)
    text = re.sub(r" at (node \w+|\S+:\d+)(, (node \w+|\S+:\d+))*( \(\d+ uses\))?", "", text)
    lines = [line.strip() for line in text.splitlines()]
    return "; ".join(line if " " in line else f"{line}: Frit does not have it" for line in lines)


def findings_of(op: str, routes: list[str]) -> list[Finding]:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    taken = OPS[op].supported_dtypes("cpu")
    dtypes = [name for name in survey.DTYPES if getattr(torch, name) in taken][:1]
    findings = []
    for route in routes:
        verdicts = list(survey.verdicts(route, op, dtypes, SAMPLES))
        faults = [verdict for verdict in verdicts if verdict.is_fault]
        failed = faults or [verdict for verdict in verdicts if verdict.outcome == Outcome.REFUSED]
        if failed:
            outcome, reason = failed[0].outcome, reason_of(failed[0])
            findings.append(Finding(op, route, outcome, reason, list(map(str, faults))))
        elif verdicts:
            is_right = any(verdict.outcome == Outcome.RIGHT for verdict in verdicts)
            outcome = Outcome.RIGHT if is_right else Outcome.UNTRACED
            findings.append(Finding(op, route, outcome, "", []))
    return findings


def page(findings: list[Finding]) -> str:
    lines = [
        _INTRODUCTION,
        "| route | pass | refused | wrong | PyTorch cannot trace |",
        "|---|--:|--:|--:|--:|",
    ]
    for route, title in _TITLES.items():
        counts = collections.Counter(each.outcome for each in findings if each.route == route)
        wrong = counts[Outcome.WRONG] + counts[Outcome.RAISED]
        lines.append(
            f"| {title} | {counts[Outcome.RIGHT]} | {counts[Outcome.REFUSED]} | {wrong} | "
            f"{counts[Outcome.UNTRACED]} |"
        )
    for route, title in _TITLES.items():
        own = [each for each in findings if each.route == route]
        lines += [
            "",
            f"## Through {title}",
            "",
            "| op | what Frit says of its first sample that fails |",
            "|---|---|",
        ]
        lines += [f"| `{each.op}` | {each.reason} |" for each in own if each.reason]
        untraced = [f"`{each.op}`" for each in own if each.outcome == Outcome.UNTRACED]
        lines += [
            "",
            "PyTorch cannot trace these, or its own trace differs from eager: "
            f"{', '.join(untraced)}.",
        ]
    return "\n".join(lines) + "\n"


def _work(task: tuple[str, list[str]]) -> list[Finding]:
    return findings_of(*task)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", type=Path)
    parser.add_argument("--ops", default=".*", help="a regular expression for their whole names")
    parser.add_argument("--routes", default=",".join(ROUTES))
    parser.add_argument("--findings", type=Path, help="a file that keeps them from run to run")
    flags = parser.parse_args()
    kept = (
        json.loads(flags.findings.read_text()) if flags.findings and flags.findings.exists() else []
    )
    findings = {(each["op"], each["route"]): Finding(**each) for each in kept}
    tasks = [(op, flags.routes.split(",")) for op in sorted(OPS) if re.fullmatch(flags.ops, op)]
    with multiprocessing.get_context("fork").Pool(maxtasksperchild=40) as pool:
        for found in pool.imap_unordered(_work, tasks):
            for finding in found:
                findings[finding.op, finding.route] = finding
                print(*finding.faults, sep="\n", end="\n" if finding.faults else "", flush=True)
            if flags.findings:
                flags.findings.write_text(json.dumps(list(map(vars, findings.values()))))
    flags.page.write_text(page([findings[key] for key in sorted(findings)]))
    return int(any(finding.faults for finding in findings.values()))


if __name__ == "__main__":
    sys.exit(main())
