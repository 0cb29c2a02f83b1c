"""A forked child works on all its threads, whatever its parent's other threads were doing."""

import multiprocessing
import os
import signal
import threading
import time
from pathlib import Path

import frit
import numpy as np
import pytest
import torch

from tests.processes import models

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")

THREADS = 3
# Only so that a failure does not hang.
PATIENCE = 120


def in_child(function):
    def run():
        signal.alarm(PATIENCE)
        sender.send(function())

    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=run)
    child.start()
    child.join()
    assert child.exitcode == 0
    return receiver.recv()


def ticks_of_each_thread():
    for task in Path("/proc/self/task").iterdir():
        fields = (task / "stat").read_text().rpartition(")")[2].split()
        yield int(fields[11])


def count_working_threads(call):
    """Calls until enough threads have used the processor. A worker that gets no task sleeps."""
    count, end = 0, time.monotonic() + PATIENCE / 4
    while count < THREADS and time.monotonic() < end:
        call()
        count = sum(ticks >= 3 for ticks in ticks_of_each_thread())
    return count


KERNELS = {
    "generated": (torch.nn.GELU, (512, 512)),
    "packed": (lambda: torch.nn.Linear(256, 256), (256, 256)),
    "onednn": (lambda: torch.nn.Conv2d(3, 32, 5), (1, 3, 96, 96)),
}


@pytest.fixture(autouse=True)
def pytorch_adds_no_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_preloaded_model_runs_on_all_its_threads(kernel):
    make, shape = KERNELS[kernel]
    x = torch.randn(shape)
    program = torch.export.export(make(), (x,))
    assert (kernel == "onednn") == ("onednn" in frit.ir(program))
    model = frit.compile(program, threads=THREADS)
    expected = model(x)

    def serve():
        return count_working_threads(lambda: model(x)), torch.equal(model(x), expected)

    assert in_child(serve) == (THREADS, True)
    assert torch.equal(model(x), expected)


def test_so_does_the_backend_of_torch_compile():
    x = torch.randn(512, 512)
    compiled = torch.compile(lambda x: x.sin() * 2, backend="frit", options={"threads": THREADS})
    compiled(x)
    assert in_child(lambda: count_working_threads(lambda: compiled(x))) == THREADS


def test_so_does_a_trainer(folder):
    trainer, x = frit.Trainer("loss.pt2", threads=THREADS), models.rows(512)
    trainer.step(x)
    assert in_child(lambda: count_working_threads(lambda: trainer.step(x))) == THREADS


class Meanwhile(threading.Thread):
    """Calls `work` again and again."""

    def __init__(self, work):
        super().__init__()
        self.work, self.is_stopping, self.calls = work, False, 0

    def run(self):
        while not self.is_stopping:
            self.work(self.calls)
            self.calls += 1

    def __enter__(self):
        self.start()

    def __exit__(self, *_):
        self.is_stopping = True
        self.join()


def test_a_fork_while_another_thread_compiles(folder):
    model = frit.compile("dynamic.onnx", threads=2, kernel_cache=False)
    Path("m.frit").write_text(models.many_kernels(5))

    def compile_both(count):
        x = models.rows(count)
        total = frit.compile("m.frit", kernel_cache=False)(np.ones(5, np.float32))
        return np.array_equal(model(x), models.expected(x)) and total == 15

    with Meanwhile(lambda call: compile_both(call + 2)):
        for _ in range(20):
            assert in_child(lambda: compile_both(1))


def test_a_fork_amid_a_run_keeps_the_buffers(folder):
    Path("m.frit").write_text(models.counting_loop(models.COUNTS_CALLS))
    model = frit.compile("m.frit")
    for _ in range(3):
        model(np.array(1))
    limit = np.array(2**62)
    thread = threading.Thread(target=model, args=(limit,))
    thread.start()
    time.sleep(0.1)
    try:
        assert in_child(lambda: list(model(np.array(7)))) == [7, 3]
    finally:
        limit.fill(0)
        thread.join()


def test_a_fork_amid_training_sees_whole_steps(folder):
    x = models.rows(64)
    trainer, unbroken = (frit.Trainer("loss.pt2", threads=2) for _ in range(2))
    with Meanwhile(lambda _: trainer.step(x)):
        seen = [in_child(lambda: (trainer.step(x), trainer.steps)) for _ in range(10)]
    losses = [unbroken.step(x) for _ in range(seen[-1][1])]
    assert [loss for loss, _ in seen] == [losses[steps - 1] for _, steps in seen]


def test_the_main_thread_may_be_the_one_that_runs(folder):
    """It takes Python's lock to look for signals, while the forking thread holds that."""
    Path("m.frit").write_text(models.counting_loop())
    model, limit, results = frit.compile("m.frit"), np.array(2**62), []

    def fork_then_stop():
        try:
            for _ in range(10):
                time.sleep(0.05)
                if (child := os.fork()) == 0:
                    os._exit(int(model(np.array(7))))
                results.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        finally:
            limit.fill(0)

    thread = threading.Thread(target=fork_then_stop)
    thread.start()
    model(limit)
    thread.join()
    assert results == [7] * 10
