"""Signals stop long work, and lose nothing.

The work here would take minutes or never end, so each test passes by ending.
"""

import contextlib
import re
import signal
import subprocess
import time
from pathlib import Path

import frit
import numpy as np
import pytest

from tests import harness
from tests.processes import models
from tests.processes.models import succeed

FOREVER = np.array(2**62)
TRAIN = "train", "loss.pt2", "--data=data.safetensors", "--save=saved"


@contextlib.contextmanager
def alarm(seconds, handler=signal.default_int_handler):
    before = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def interrupt(call, *args, after=0.1):
    with alarm(after), pytest.raises(KeyboardInterrupt):
        call(*args)


def written(text):
    Path("m.frit").write_text(text)
    return "m.frit"


def start(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([harness.FRIT, *arguments], **pipes, **options)


@pytest.mark.parametrize("name", ["SIGHUP", "SIGTERM", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU"])
def test_a_signal_ends_training_with_a_checkpoint(folder, name):
    number = getattr(signal, name)
    with start(
        *TRAIN, "--steps=1000000000", preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)
    ) as process:
        process.stdout.readline()
        # As a terminal that closes would.
        process.stdout.close()
        process.send_signal(number)
        errors = process.stderr.read()
    step = int(re.search(r"interrupted after step (\d+)", errors)[1])
    assert f"step {step + 1}/" in succeed(*TRAIN, f"--steps={step + 1}", "--resume=saved").stdout


def test_under_nohup_training_goes_on(folder):
    flags = "--steps=3000", "--log_every=1", "--freeze=w", "--threads=1"
    with start(
        *TRAIN, *flags, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGHUP)
        assert "saved step 3000" in process.communicate()[0]


# The number of turns scales the loss, so a step is as long as its batch asks.
LOOPING_LOSS = models.counting_loop().replace(
    "return (%turns)",
    """%w = parameter(names=["w"], value=f32[]{2})
      %scale = cast(x=%turns, dtype=f32)
      %product = elementwise_mul(x=%w, y=%scale)
      %loss = aten.dropout.default(input=%product, p=0.5, train=True)
      return (%loss)""",
)


def test_the_command_drops_a_step_that_never_ends(folder):
    np.save("data.npy", np.array([3, FOREVER]))
    train = "train", written(LOOPING_LOSS), "--data=data.npy"
    with start(*train, "--save=saved") as process:
        process.stdout.readline()
        time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert "interrupted after step 1" in process.communicate()[1]
    succeed(*train, "--steps=1", "--save=expected")
    assert Path("saved").read_bytes() == Path("expected").read_bytes()


@pytest.mark.parametrize("target", harness.TARGETS)
def test_an_endless_loop_stops_and_changes_no_buffer(folder, target):
    model = frit.compile(written(models.counting_loop(models.COUNTS_CALLS)), target)
    assert list(model(np.array(3))) == [3, 0]
    interrupt(model, FOREVER)
    assert list(model(np.array(4))) == [4, 1]


@pytest.mark.parametrize("threads", [1, 2])
def test_one_long_kernel_stops(folder, threads):
    model = frit.compile(
        written("""graph(%x: f32[2000000,1], %y: f32[1,2000000]):
          %angles = aten.mul.Tensor(self=%x, other=%y)
          %sines = aten.sin.default(self=%angles)
          %sums = aten.sum.dim_IntList(self=%sines, dim=[1])
          return (%sums)"""),
        threads=threads,
    )
    x = np.ones((2000000, 1), np.float32)
    interrupt(model, x, x.T)


def test_a_compilation_stops_and_can_be_made_again(folder):
    model = frit.compile("dynamic.pt2")
    interrupt(
        lambda: frit.compile(written(models.many_kernels(20000)), kernel_cache=False), after=1
    )
    np.testing.assert_array_equal(model(models.rows(3)), models.expected(models.rows(3)))
    assert frit.compile(written(models.many_kernels(10)))(np.ones(10, np.float32)) == 55


def test_a_handler_may_save_amid_a_step(folder):
    trainer = frit.Trainer(written(LOOPING_LOSS))
    trainer.step(np.array(3))
    trainer.save("before")

    def save_and_stop(*_):
        trainer.save("amid")
        raise SystemExit

    with alarm(0.1, save_and_stop), pytest.raises(SystemExit):
        trainer.step(FOREVER)
    trainer.save("after")
    assert Path("before").read_bytes() == Path("amid").read_bytes() == Path("after").read_bytes()


def test_a_handler_that_returns_lets_the_run_go_on(folder):
    model = frit.compile(written(models.counting_loop()))
    limit = np.array(FOREVER)
    with alarm(0.1, lambda *_: limit.fill(0)):
        assert model(limit) > 0


def slow_after_its_update(products):
    """It counts its calls in place, and then takes long to add to a total."""
    lines = [
        "graph(%x: f32[1024,1024], %ones: f32[1024,2]):",
        '%calls = parameter(names=["calls"], value=f32[2,2]{0, 0, 0, 0})',
        '%total = parameter(names=["total"], value=f32[]{0})',
        "%more_calls = aten.add.Scalar(self=%calls, other=1)",
        "assign(parameter=%calls, value=%more_calls)",
        "%half = matmul(x=%ones, y=%more_calls)",
        "%q0 = matmul(x=%half, y=%ones, transpose_y=True)",
        *(f"%q{n + 1} = matmul(x=%q{n}, y=%x)" for n in range(products)),
        f"%sum = aten.sum.default(self=%q{products})",
        "%next = elementwise_add(x=%total, y=%sum)",
        "assign(parameter=%total, value=%next)",
        "return (%next)",
    ]
    return "\n".join(lines)


def test_a_run_that_has_begun_to_update_its_buffers_is_finished_later(folder):
    model = frit.compile(written(slow_after_its_update(40)), threads=1)
    x, ones = np.eye(1024, dtype=np.float32), np.ones((1024, 2), np.float32)
    interrupt(model, x, ones)
    # The call that was interrupted must not see this.
    x[0, 0] = 0
    assert model(x, ones) == 4 * 1024 * 1024 + 8 * 1024 * 1023
