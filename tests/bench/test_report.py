"""The speed benchmark's report, and the code that runs in a peer's interpreter."""

import ast
from pathlib import Path

import pytest

pytest.importorskip("tabulate")

import matplotlib.pyplot as plt

from bench import report

BENCH_DIRECTORY = Path(report.__file__).parent


@pytest.mark.parametrize(
    ("gramian", "peer", "expected"),
    [
        ({"seconds": 2}, {"seconds": 1}, "Time"),
        ({"seconds": 6.22}, {"seconds": 6.18}, None),
        ({"seconds": 2, "RMSE": 0.5}, {"seconds": 1, "RMSE": 0.51}, "Time"),
        ({"seconds": 2, "RMSE": 0.5}, {"seconds": 1, "RMSE": 0.6}, None),
        ({"seconds": 1, "RMSE": 0.5}, {"seconds": 2, "RMSE": 0.49}, None),
        ({"seconds": 9, "Regret": 0.12}, {"seconds": 34, "Regret": 0.001}, "Regret"),
        ({"seconds": 99, "RMSE": 0.5}, {"timeout": 60}, None),
    ],
)
def test_find_loss_metric(gramian, peer, expected):
    assert report.find_loss_metric({"gramian": [gramian], "SMT": [peer]}, "SMT") == expected


@pytest.mark.parametrize("peer_rmse", [0.003, 0.006, 0.2])
def test_surrogate_plot_has_y_tick_labels(peer_rmse):
    case = {
        "gramian": [{"seconds": 3, "RMSE": 0.003}],
        "SMT": [{"seconds": 3, "RMSE": peer_rmse}],
    }
    tables = {"Large data sets": {}, "Simulators": {"piston, 1,000": case}}
    figure = report.plot_surrogates(tables)
    ax = figure.axes[0]
    low, high = ax.get_ylim()
    assert sum(low <= tick <= high for tick in ax.get_yticks()) >= 2
    assert ax.lines[0].get_zorder() > ax.lines[1].get_zorder()
    plt.close(figure)


@pytest.mark.parametrize("name", ["jobs.py", "data.py", "surrogates.py", "quality/metrics.py"])
def test_peer_job_modules_parse_on_python_3_12(name):
    ast.parse((BENCH_DIRECTORY / name).read_text("utf-8"), feature_version=(3, 12))
