"""Checks the archive's include tree, //release:headers."""

import re
from pathlib import Path

TREE = Path("release/include/frit")
SHIPPED = {str(path.relative_to(TREE)) for path in TREE.rglob("*.h")}
# The archive adds these libraries' headers.
BUNDLED = ("absl/",)
IN_RELEASE_0_1 = """
    backends/check.h backends/compile.h backends/compiled_file.h backends/xpu/device.h
    frontend/autodiff/autodiff.h frontend/builder.h frontend/import/load.h frontend/program.h
    hlir/artifacts.h hlir/backend.h hlir/external_api_registry.h hlir/graph.h ir/argument.h
    ir/dtype.h ir/error.h ir/evaluate.h ir/io/files.h ir/io/safetensors.h ir/module.h ir/op.h
    ir/op_def.h ir/primitives.h ir/proto/serialize.h ir/rewriter.h ir/scalar.h ir/scalar_op.h
    ir/schema.h ir/shape.h ir/target.h ir/tensor.h ir/text/subgraph_rewriter.h ir/text/text.h
    ir/value.h ir/verifier.h passes/manager.h passes/optimize.h passes/pass.h passes/support.h
    runtime/context.h runtime/device.h runtime/executable.h runtime/kernel.h runtime/memory_plan.h
    runtime/plan.h runtime/profiler.h runtime/thread_pool.h training/schedule.h training/step.h
    training/trainer.h
"""


def is_available(included):
    if included.startswith("<"):
        return re.fullmatch(r"<(\w+|(sys/)?\w+\.h)>", included)
    name = included.strip('"')
    return name.startswith(BUNDLED) or name.startswith("frit/") and name[5:] in SHIPPED


def test_a_stable_header_includes_only_what_the_archive_or_the_system_has():
    includes = [
        (header, included)
        for header in sorted(SHIPPED)
        for included in re.findall(r"^\s*#\s*include\s*(\S+)", (TREE / header).read_text(), re.M)
    ]
    assert ("hlir/kernel/lower.h", '"frit/hlir/kernel/form.h"') in includes
    assert [pair for pair in includes if not is_available(pair[1])] == []


def test_every_released_path_is_still_shipped():
    assert set(IN_RELEASE_0_1.split()) - SHIPPED == set()
