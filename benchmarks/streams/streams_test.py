import itertools
import math

import numpy as np
import pytest

from benchmarks.streams import answers, report
from benchmarks.streams.results import Growth, OneShape, Served, StreamResult
from benchmarks.streams.traffic import STREAMS


@pytest.mark.parametrize("stream", STREAMS.values(), ids=STREAMS)
def test_a_stream_is_repeatable_and_its_shapes_vary(stream):
    shapes = stream.shapes()
    assert shapes == stream.shapes()
    assert len(set(shapes)) > len(shapes) // 2
    first, again = (stream.inputs(shapes[0], 3) for _ in range(2))
    assert all(np.array_equal(first[name], again[name]) for name in first)
    assert len(set(itertools.islice(stream.every_shape(), 10000))) == 10000
    assert not set(stream.unseen_shapes(100)) & set(shapes)


def test_a_wrong_shape_a_missing_output_and_a_wrong_element_are_caught():
    outputs = [np.arange(24.0).reshape(4, 6), np.ones(100000)]
    expected = answers.sample(1, outputs) | answers.sample(12, outputs[:1])
    assert answers.error_of(1, outputs, expected) == 0
    assert answers.error_of(1, outputs[:1], expected) == math.inf
    assert answers.error_of(1, [outputs[0].reshape(6, 4), outputs[1]], expected) == math.inf
    outputs[1][-1] = 1.5
    assert answers.error_of(1, outputs, expected) == 0.5


def test_the_report_leaves_out_the_first_request_and_peers_that_are_wrong():
    served = {
        "frit": Served([900, 1, 3], compilations=1),
        "eager": Served([1, 4, 8]),
        "inductor": Served([9000, 1, 99], compilations=2),
        "openvino": Served([1, 1, 1], error=1),
    }
    result = StreamResult(
        "s", served, [0.1, 0.2, 9], [OneShape((2, 9), 3, 2)], Growth(10000, 110e6, 100e6)
    )
    lines = report.summary([result]).splitlines()
    assert "| s | 2.00 (3) | 6.00 (8) | 50.00 (99) | wrong | 3.00 |" in lines
    assert "| s | 1 (2) | 0.90 | 0.20 | 10,000 | 110 | 100 | 1.10 |" in lines
    assert "| s | 2 x 9 | 3.00 | 2.00 | 1.50 |" in lines
    assert lines[-1] == "- OpenVINO on s: wrong, with an error of 1.0e+00"
