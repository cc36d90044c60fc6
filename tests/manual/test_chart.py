"""The chart of drain rates that the README shows."""

from xml.etree import ElementTree

from benchmarks.__main__ import write_chart
from benchmarks.measures import drain, far
from benchmarks.results import Results
from benchmarks.trials import FULL


def test_the_chart_leaves_out_trials_with_latency(tmp_path):
    trials = [trial for row in (*drain.noop(FULL), *far.main_rows(FULL)) for trial in row.trials]
    results = Results()
    for trial in trials:
        results.add(trial, {"jobs/s": 111 if trial.latency else 999})
    write_chart(tmp_path / "chart.svg", trials, results)
    words = ElementTree.parse(tmp_path / "chart.svg").getroot().itertext()
    assert {word for word in words if word.isdigit()} == {"999"}
