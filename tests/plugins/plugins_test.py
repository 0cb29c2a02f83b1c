"""`frit --plugin`, with Bazel's command and with the archive's."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

RUNFILES = Path.cwd()
WITH_PASS = "model.frit --plugin=relu.so --enable_passes=FuseSquaredRelu"


def call(command, line, **environment):
    return subprocess.run(
        [RUNFILES / command, *line.split()],
        capture_output=True,
        text=True,
        env=os.environ | environment,
    )


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copyfile(RUNFILES / "examples/extension/model.frit", "model.frit")
    shutil.copyfile(RUNFILES / "tests/plugins/squared_relu.so", "relu.so")
    shutil.copyfile(RUNFILES / "tests/plugins/faulty.so", "faulty.so")


@pytest.fixture(params=["tools/frit", "release/frit"])
def command(request):
    return request.param


@pytest.fixture
def frit(command):
    def output_of(line):
        done = call(command, line)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return output_of


@pytest.fixture
def error_of(command):
    def message_of(line, **environment):
        done = call(command, line, **environment)
        assert (done.returncode, done.stdout) == (1, ""), done.stderr
        return done.stderr

    return message_of


def test_its_op_pass_and_api_are_used(frit):
    assert "example.squared_relu" not in frit("ops")
    assert "example.squared_relu" in frit("ops --plugin=relu.so")
    assert "example_squared_relu_f32" in frit(f"opt {WITH_PASS}")
    assert "example_squared_relu_f32" in frit(f"bench {WITH_PASS} --seconds=0.01")
    assert "agrees with the reference" in frit(f"check {WITH_PASS}")


def test_a_compiled_file_needs_the_plugin_to_run(frit, error_of):
    x = np.random.default_rng(0).standard_normal((64, 256), np.float32)
    save_file({"x": x}, "in.safetensors")
    frit(f"compile {WITH_PASS} --output=model.fritx")
    frit("run model.fritx --plugin=relu.so --inputs=in.safetensors --outputs=out.safetensors")
    np.testing.assert_array_equal(load_file("out.safetensors")["y"], np.maximum(x, 0) ** 2)
    assert "example.squared_relu" in error_of("run model.fritx")


def test_several_load_in_each_spelling_and_a_repeated_one_loads_once(frit):
    passes = frit("--plugin relu.so passes -plugin=faulty.so --plugin=./relu.so")
    assert "FuseSquaredRelu" in passes and "ReplaceRelu" in passes


def test_it_may_define_flags(frit):
    assert "--relu_replacement" in frit("opt --help --plugin=faulty.so")
    flags = "--passes=ReplaceRelu --relu_replacement=aten.tanh.default --plugin=faulty.so"
    assert "aten.tanh" in frit(f"opt model.frit {flags}")


def test_reduce_passes_it_to_the_checks(frit):
    Path("long.frit").write_text("""graph(%x: f32[4]):
      %a = aten.tanh.default(self=%x)
      %y = aten.relu.default(self=%a)
      return (%y)""")
    frit("reduce long.frit --plugin=faulty.so --passes=ReplaceRelu --output=small.frit")
    small = Path("small.frit").read_text()
    assert "aten.relu" in small and "aten.tanh" not in small


@pytest.mark.parametrize(
    "change, cause",
    [
        (lambda _: b"", "it is not a shared library"),
        (lambda _: b"graph(%x):", "it is not a shared library"),
        (lambda file: file[:16] + b"\1" + file[17:], "build it with -shared"),
        (lambda file: file[: len(file) // 2], "cut short"),
        (
            lambda file: file.replace(b"10RegisterOpE", b"10RegisterOqE"),
            "undefined symbol: _ZN4frit10RegisterOq",
        ),
        (lambda file: file.replace(b"FRIT_0.", b"FRIT_9."), "it was built for Frit 9."),
        (lambda file: file.replace(b"libfrit.so", b"libelse.so"), "build it with -lfrit"),
    ],
)
def test_a_bad_file_is_refused(error_of, change, cause):
    Path("bad.so").write_bytes(change(Path("relu.so").read_bytes()))
    error = error_of("ops --plugin=bad.so")
    assert f"cannot load the plugin {Path.cwd()}/bad.so: " in error and cause in error


def test_a_missing_file_is_refused(error_of):
    assert "absent.so: No such file" in error_of("ops --plugin=absent.so")
    assert "--plugin needs a file" in error_of("ops --plugin=")
    assert "--plugin needs a file" in error_of("ops --plugin")


def test_an_initialiser_that_throws_is_an_error(error_of):
    shutil.copyfile("relu.so", "again.so")
    error = error_of("ops --plugin=relu.so --plugin=again.so")
    assert "again.so: op example.squared_relu is registered twice" in error
    error = error_of("ops --plugin=faulty.so", FAULTY_PLUGIN_THROWS="1")
    assert "faulty.so: its initialiser threw" in error


def test_no_output_replaces_it(error_of):
    assert "which is a plugin" in error_of(f"report {WITH_PASS} --output=relu.so")


def test_a_command_that_does_not_share_its_symbols_refuses():
    done = call("examples/extension/frit", "ops --plugin=faulty.so")
    assert done.returncode == 1 and "this build of frit takes no plugins" in done.stderr
