from benchmarks import report
from benchmarks.results import EagerMemory, Measurement, Memory, WorkloadResult


def timed(*slices_ms, **fields):
    return Measurement(error=0.0, slice_medians_ms=list(slices_ms), **fields)


def result(kind="fusion", **measurements):
    return WorkloadResult("w", kind, floor_ms=0.5, measurements=measurements)


def test_ratios_use_medians_and_frit_is_not_its_own_peer():
    workload = result(frit=timed(1, 2, 90), frit_bf16=timed(1), inductor=timed(8), xla=timed(3))
    assert report.ratios(workload) == [4, 1.5, 4]


def test_a_wrong_or_failed_peer_is_shown_and_does_not_count():
    workload = result(
        frit=timed(2),
        eager=timed(6),
        inductor=timed(1, failure="crashed"),
        openvino=Measurement(error=2e-4),
    )
    row = report.time_row(workload, ["frit", "eager", "inductor", "openvino", "xla"])
    assert row == "| w | 0.50 | 2.00 | 6.00 | failed | wrong | - | 3.00 | - | - |"
    assert report.problems_list([workload]).splitlines() == [
        "- Inductor on w: crashed",
        "- OpenVINO on w: wrong, with an error of 2.0e-04",
    ]


def test_means_are_geometric_by_set_and_admit_missing_workloads():
    table = report.means_table(
        [
            result(frit=timed(1), inductor=timed(2)),
            result(frit=timed(1), inductor=timed(8)),
            result("inference", frit=timed(1), inductor=timed(3)),
            result("inference", frit=Measurement(failure="crashed"), inductor=timed(3)),
        ]
    )
    assert table.splitlines()[2:] == [
        "| fusion | 2 | 4.00 | 4.00 | 2.00 |",
        "| inference | 2 | 3.00 (1 of 2) | 3.00 (1 of 2) | 2.00 (1 of 2) |",
    ]


def test_a_loss_and_memory_over_its_bound_are_marked():
    def row(peak_bytes, peer_ms):
        memory = Memory(peak_bytes, weight_bytes=100e6, arena_bytes=30e6)
        frit = timed(1, compile_ms=500, memory=memory)
        return report.time_row(result(frit=frit, xla=timed(peer_ms)), [])

    assert row(549e6, 1.5) == "| w | 0.50 | 1.50 | 0.50 | 549 |"
    assert row(551e6, 0.9) == "| w | 0.50 | **0.90, a loss** | 0.50 | 551 (over 550) |"


def test_compile_times_are_set_against_the_peers():
    results = [
        result(frit=timed(1, compile_ms=500), inductor=timed(1, compile_ms=ms))
        for ms in (10000, 40000)
    ]
    assert report.compile_table(results).endswith("| fusion | 40.00 | 20.00 | - | - |")


def test_frits_other_settings_are_set_against_its_default():
    rounded = Measurement(error=0.01, tolerance=0.25, slice_medians_ms=[2])
    workload = result(frit=timed(3), frit_bf16=rounded, frit_one_thread=timed(6))
    assert report.settings_table([workload]).endswith("| w | 2.00 | 1.50 | 0.0e+00 | 1.0e-02 |")
    assert report.settings_table([result(frit=timed(3))]) == ""


def test_training_memory_is_set_beside_eagers():
    frit = timed(1, memory=Memory(200e6, weight_bytes=40e6, arena_bytes=30e6))
    step = WorkloadResult("w", "training", 0.5, {"frit": frit}, EagerMemory(700e6, 400e6))
    assert report.training_memory_table([step]).endswith("| w | 200 | 30 | 700 | 300 |")
    assert report.training_memory_table([result(frit=frit)]) == ""


def test_a_baseline_is_compared_with_frit_and_is_no_peer():
    workload = result(
        frit=timed(2, memory=Memory(400, 0, 0)),
        frit_baseline=timed(1, memory=Memory(800, 0, 0)),
        eager=timed(6),
    )
    assert workload.fastest_peer_ms() == 6
    assert report.baseline_table([workload]).splitlines()[2:] == [
        "| w | 0.50 | 2.00 |",
        "| geometric mean | 0.50 | 2.00 |",
    ]
    assert report.baseline_table([result(frit=timed(2))]) == ""
