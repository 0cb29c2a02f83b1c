"""Runs these tests on a GPU, or on the emulation if FRIT_EMULATE_GPU is 1."""

import contextlib
import os
import types

import pytest

IS_EMULATED = os.environ.get("FRIT_EMULATE_GPU") == "1"
if IS_EMULATED:
    from tests.cuda.pytorch import emulated_cuda

import torch  # noqa: E402


@pytest.fixture(autouse=True)
def fresh():
    if not IS_EMULATED and not torch.cuda.is_available():
        assert os.environ.get("FRIT_REQUIRE_GPU") != "1", "PyTorch finds no GPU"
        pytest.skip("PyTorch finds no GPU")
    torch.manual_seed(0)
    torch.compiler.reset()
    torch.backends.cudnn.allow_tf32 = False


@contextlib.contextmanager
def _emulated_without_waiting():
    driver = emulated_cuda.driver
    waits, transferred = driver.FritTestWaits(), driver.FritTestTransferredBytes()
    yield
    assert driver.FritTestWaits() == waits
    # Only random counters, learning rates and error words.
    assert driver.FritTestTransferredBytes() - transferred < 400


@contextlib.contextmanager
def _without_waiting():
    # About a second, for which the stream is busy.
    torch.cuda._sleep(2_000_000_000)
    slept = torch.cuda.current_stream().record_event()
    yield
    assert not slept.query()


@contextlib.contextmanager
def _new_stream():
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        yield


@pytest.fixture
def cudnn_graphs():
    """Counts those that Frit has run."""
    if not IS_EMULATED:
        pytest.skip("only cuDNN's double counts its calls")
    return emulated_cuda.driver.FritTestCudnnGraphs


@pytest.fixture
def gpu():
    """What differs between a GPU and the emulation."""
    if IS_EMULATED:
        return types.SimpleNamespace(
            is_emulated=True,
            count=2,
            without_waiting=_emulated_without_waiting,
            new_stream=emulated_cuda.new_stream,
        )
    return types.SimpleNamespace(
        is_emulated=False,
        count=torch.cuda.device_count(),
        without_waiting=_without_waiting,
        new_stream=_new_stream,
    )
