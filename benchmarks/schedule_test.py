from benchmarks.results import Measurement
from benchmarks.schedule import ContenderError, measure_in_turns


class Fake:
    def __init__(self, turns, error=0.0, fails_in=None):
        self.turns, self.error, self.fails_in = turns, error, fails_in
        self.closed = False

    def start(self):
        if self.fails_in == "start":
            raise ContenderError("cannot compile")
        return Measurement(error=self.error)

    def time_slice(self, seconds):
        self.turns.append(self)
        if self.fails_in == "slice":
            raise ContenderError("crashed")
        return float(len(self.turns))

    def close(self):
        self.closed = True


def test_contenders_take_turns():
    turns = []
    measurements = measure_in_turns({"a": Fake(turns), "b": Fake(turns)}, rounds=3)
    assert measurements["a"].slice_medians_ms == [1, 3, 5]
    assert measurements["b"].slice_medians_ms == [2, 4, 6]


def test_a_wrong_or_failed_contender_is_kept_but_not_timed_again():
    turns = []
    contenders = {
        "wrong": Fake(turns, error=1.0),
        "broken": Fake(turns, fails_in="start"),
        "crashing": Fake(turns, fails_in="slice"),
        "good": Fake(turns),
    }
    measurements = measure_in_turns(contenders, rounds=2)
    assert turns == [contenders[name] for name in ("crashing", "good", "good")]
    assert [(each.failure, each.median_ms) for each in measurements.values()] == [
        (None, None),
        ("cannot compile", None),
        ("crashed", None),
        (None, 2.5),
    ]
    assert all(contender.closed for contender in contenders.values())
