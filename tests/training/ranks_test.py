"""Several ranks, under the real mpirun and torchrun, against one process."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from tests import harness
from tests.training import jobs

MPIRUN = Path(os.environ["MPIRUN"]).resolve()
# MPICH takes each rank for a machine of its own, and reaches it over the loopback interface.
OVER_TCP = {
    "MPIR_CVAR_NOLOCAL": "1",
    "MPIR_CVAR_CH4_NETMOD": "ofi",
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo",
}
ROWS, STEPS = 8, 6


def launch(ranks, *command, environment=None):
    command = [MPIRUN, "-n", str(ranks), *map(str, command)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=os.environ | (environment or {}), **pipes)


def finish(process):
    try:
        output, errors = process.communicate(timeout=60)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)


class Job:
    """`frit train` on batches of ROWS rows in all, however many ranks share them."""

    def __init__(self, folder):
        self.folder, self.state = folder, folder / "state.safetensors"
        torch.manual_seed(0)
        self.data = jobs.tokens(5 * ROWS)
        self.model = jobs.Decoder(layers=1)
        self.flags = [f"--steps={STEPS}", "--lr=0.01", "--eps=1e-3"]

    def command(self, ranks, *flags):
        model = jobs.saved(self.model, jobs.tokens(ROWS // ranks), self.folder / "model.pt2")
        data = harness.save_tensors(self.data, self.folder / "data.safetensors")
        files = model, f"--data={data}", f"--save={self.state}"
        return harness.FRIT, "train", *files, "--log_every=1", *self.flags, *flags

    def run(self, ranks, *flags, environment=None):
        return finish(launch(ranks, *self.command(ranks, *flags), environment=environment))

    def start_for_good(self, *flags, environment=None):
        """The launcher, and the ids of its two ranks, once they have saved."""
        note_own_id = "sh", "-c", f'echo $$ > {self.folder}/$PMI_RANK.id && exec "$@"', "sh"
        command = self.command(2, "--steps=1000000", "--log_every=0", "--save_every=1", *flags)
        process = launch(2, *note_own_id, *command, environment=environment)
        deadline = time.monotonic() + 60
        while not self.state.exists():
            if process.poll() is not None or time.monotonic() > deadline:
                process.kill()
                pytest.fail(finish(process).stderr)
            time.sleep(0.05)
        ids = [int((self.folder / f"{rank}.id").read_text()) for rank in (0, 1)]
        assert all(Path(f"/proc/{each}/exe").samefile(harness.FRIT) for each in ids)
        return process, ids

    def assert_resumes(self):
        done = int(jobs.tensors_in(self.state)["optimizer/runs"])
        log = jobs.succeeds(self.run(1, f"--resume={self.state}", f"--steps={done + 1}"))
        assert len(jobs.losses_in(log)) == 1


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


@pytest.mark.parametrize("ranks", [2, 3])
def test_the_collectives_cases_hold(ranks):
    cases = "tests/targets_test", "--gtest_filter=Collectives.*", "--gtest_output="
    assert jobs.succeeds(finish(launch(ranks, *cases))).count("[  PASSED  ]") == ranks


@pytest.mark.parametrize("flags", [[], ["--shard_optimizer", "--clip_norm=0.5"]])
def test_ranks_follow_one_process(flags, job):
    held_out = harness.save_tensors(jobs.tokens(3 * ROWS), job.folder / "held_out")
    job.flags += [*flags, f"--eval_data={held_out}", "--metrics=accuracy"]

    def outcome(ranks, environment=None):
        log = jobs.succeeds(job.run(ranks, environment=environment))
        assert log.count("saved step") == 1
        numbers = re.findall(r"loss (\S+)  accuracy (\S+)", log)
        return [float(x) for pair in numbers for x in pair], jobs.tensors_in(job.state)

    expected, expected_state = outcome(1)
    assert len(expected) == 2 * (STEPS + 1)
    for ranks in (2, 4):
        for environment in (None, OVER_TCP):
            actual, state = outcome(ranks, environment)
            assert actual == pytest.approx(expected, rel=1e-4)
            jobs.assert_same_tensors(state, expected_state)


def test_a_checkpoint_resumes_on_any_number_of_ranks(job):
    expected = jobs.losses_in(jobs.succeeds(job.run(1, "--shuffle")))
    losses = jobs.losses_in(jobs.succeeds(job.run(1, "--shuffle", "--steps=1")))
    for ranks, steps, flags in ((4, 3, ["--shard_optimizer"]), (2, 4, []), (1, STEPS, [])):
        log = jobs.succeeds(job.run(ranks, f"--resume={job.state}", f"--steps={steps}", *flags))
        losses += jobs.losses_in(log)
    assert losses == pytest.approx(expected, rel=1e-5)


class Masked(torch.nn.Module):
    """Under SGD, each weight moves by the share of the ranks that keep it."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1000))

    def forward(self, x, y):
        return -torch.nn.functional.dropout(self.weight + (x + y).sum(), 0.5).sum() / 2


def test_each_rank_draws_its_own_masks(job):
    job.model, job.flags = Masked(), ["--steps=1", "--optimizer=sgd", "--lr=1"]
    jobs.succeeds(job.run(2))
    assert 400 < (jobs.tensors_in(job.state)["weight"] == 0.5).sum() < 600


def test_exchanges_start_amid_the_backward_pass(job):
    job.model = jobs.Decoder(width=384, layers=3)
    jobs.succeeds(job.run(2, "--steps=1", f"--cinn_pass_visualize_dir={job.folder / 'passes'}"))
    last_graph = max((job.folder / "passes").rglob("*.after.frit")).read_text()
    ops = re.findall(r'original_op="(all_reduce|attention_backward)"', last_graph)
    assert 4 <= ops.count("all_reduce") <= 12 < len(list(job.model.parameters()))
    assert ops[::-1].index("attention_backward") <= ops.count("all_reduce") / 2


@pytest.mark.parametrize("cause", ["not finite", "index"])
def test_a_bad_batch_on_one_rank_stops_all(cause, job):
    last_ranks_rows = slice(3 * ROWS - ROWS // 2, 3 * ROWS)
    name, value = ("x", 37) if cause == "index" else ("y", -100)
    job.data[name][last_ranks_rows] = value
    result = job.run(2)
    assert result.returncode == 1
    assert re.findall(rf"step (\d+): .*{cause}", result.stderr) == ["3"]
    assert jobs.tensors_in(job.state)["optimizer/runs"] == 2


@pytest.mark.parametrize(("victim", "environment"), [(0, None), (1, OVER_TCP)])
def test_a_rank_that_is_killed_ends_the_job(victim, environment, job):
    process, ids = job.start_for_good(environment=environment)
    os.kill(ids[victim], signal.SIGKILL)
    result = finish(process)
    assert result.returncode != 0
    assert re.search("Killed|lost the other ranks", result.stdout + result.stderr)
    job.assert_resumes()


def test_a_rank_that_hangs_ends_the_job(job):
    process, ids = job.start_for_good(environment={"FRIT_RANK_TIMEOUT": "5"})
    os.kill(ids[1], signal.SIGSTOP)
    result = finish(process)
    assert result.returncode != 0
    assert "has not answered for 5 seconds" in result.stderr
    job.assert_resumes()


def test_a_signal_to_one_rank_stops_all_with_a_checkpoint(job):
    process, ids = job.start_for_good("--shard_optimizer")
    os.kill(ids[1], signal.SIGTERM)
    result = finish(process)
    assert result.returncode == 1
    (step,) = re.findall(r"interrupted after step (\d+)", result.stderr)
    assert jobs.tensors_in(job.state)["optimizer/runs"] == int(step)


def test_a_script_follows_one_process_under_each_launcher(tmp_path):
    torchrun = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
    launchers = {
        "alone": [sys.executable],
        "mpirun": [MPIRUN, "-n", "2", sys.executable],
        "torchrun": [sys.executable, *torchrun, "--nproc-per-node=2"],
    }
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "GLOO_SOCKET_IFNAME": "lo"}
    for name, launcher in launchers.items():
        (folder := tmp_path / name).mkdir()
        command = [*launcher, "tests/training/rank_script.py", folder]
        jobs.succeeds(
            subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240)
        )
    expected, _ = json.loads((tmp_path / "alone/0.json").read_text())
    for name in ("mpirun", "torchrun"):
        for rank in (0, 1):
            seen, failures = json.loads((tmp_path / name / f"{rank}.json").read_text())
            for kind, numbers in expected.items():
                assert seen[kind] == pytest.approx(numbers, rel=1e-4)
            assert "index" in failures[0]
            assert "index" in failures[1]
            assert "rank 1 takes a step at the rate 1" in failures[2]
            assert rank == 1 or "rank 1 has ended" in failures[3]
            # A thread of gloo's that outlives Python may abort the process.
            assert name == "mpirun" or int((tmp_path / name / f"{rank}.ended").read_text()) > 0
        for kind in expected:
            paths = (tmp_path / each / f"{kind}.safetensors" for each in (name, "alone"))
            jobs.assert_same_tensors(*map(jobs.tensors_in, paths))
