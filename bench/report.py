"""Convert a run of `pytest bench --benchmark-json FILE` into tables and plots."""

import argparse
import json
import math
from collections import defaultdict
from pathlib import Path
from statistics import median

import matplotlib.pyplot as plt
from tabulate import tabulate

from bench.harness import GRAMIAN, HARDWARE_BASELINES

MARKER = "<!-- The rest of this page is written by bench/report.py. -->"
NON_PEERS = (
    GRAMIAN,
    *HARDWARE_BASELINES,
    "one thread",
    "our kernels only",
    "no selection",
    "Latin hypercube",
)
SURROGATE_FILES = "test_jobs.py", "test_surrogates.py"
MIN_LISTED_SECONDS = 1e-3  # losses in faster calls are counted, not listed
MAX_REPEAT_RATIO = 1.3  # speed-ups that differ more between runs are shown as a range
TIE_RATIO = 0.95  # a time or an error is lower only if it is below this fraction of the other
ERROR_METRICS = "RMSE", "Regret", "Minimum"
PEER_STYLES = list(zip(["C0", "C1", "C2", "C4", "C5", "C7", "C9"], "o^sDvPX", strict=True))
HEADLINE_SUFFIXES = ("K(X, Y), n = 2,000, d = 8", "gradient, n = 2,000, d = 8")


def get_page_name(entry):
    is_surrogate = entry["fullname"].split("::")[0].endswith(SURROGATE_FILES)
    return "surrogate-benchmarks.md" if is_surrogate else "benchmarks.md"


def read_runs(paths):
    """Return {page: {isa: (machine, {table: {case: {implementation: results}}})}}."""
    pages = defaultdict(dict)
    for path in paths:
        run = json.loads(path.read_text())
        machine = run["machine_info"]
        for entry in run["benchmarks"]:
            runs = pages[get_page_name(entry)]
            _, tables = runs.setdefault(machine["gramian"]["isa"], (machine, defaultdict(dict)))
            info = entry["extra_info"]
            info |= info.get("metrics", {"seconds": entry["stats"]["median"]})
            case = tables[info["table"]].setdefault(info["label"], defaultdict(list))
            case[info["implementation"]].append(info | info.get("scores", {}))
    return pages


def format_number(value):
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def get_median_seconds(results):
    return median(result["seconds"] for result in results)


def format_duration(results):
    if "timeout" in results[0]:
        return f"over {results[0]['timeout']:.0f} s"
    time = float(f"{get_median_seconds(results):.2g}")
    unit, scale = ("s", 1) if time >= 1 else ("ms", 1e3) if time >= 1e-3 else ("µs", 1e6)
    return f"{time * scale:,g} {unit}"


def compute_speedup(case, implementation):
    return get_median_seconds(case[implementation]) / get_median_seconds(case[GRAMIAN])


def format_speedup(case, implementation):
    pairs = zip(case[implementation], case[GRAMIAN], strict=False)
    ratios = sorted(peer["seconds"] / gramian["seconds"] for peer, gramian in pairs)
    bounds = (
        [median(ratios)] if ratios[-1] < MAX_REPEAT_RATIO * ratios[0] else [ratios[0], ratios[-1]]
    )
    return " to ".join(f"{float(f'{ratio:.2g}'):,g}" for ratio in bounds) + "x"


def format_table(rows):
    return tabulate(rows, "keys", "github", disable_numparse=True)


def format_speed_table(cases):
    rows = []
    for label, case in cases.items():
        peak = case[GRAMIAN][0].get("peak_mb", 0)
        row = {
            "Case": label,
            GRAMIAN: format_duration(case[GRAMIAN]),
            "Peak MB": format_number(round(peak) or ""),
        }
        rows.append(row | {name: format_speedup(case, name) for name in case if name != GRAMIAN})
    nonempty_columns = {key for row in rows for key in row if row[key]}
    return format_table([{key: row[key] for key in row if key in nonempty_columns} for row in rows])


def format_metrics_table(cases):
    rows = []
    for label, case in cases.items():
        for name, results in case.items():
            metrics = results[0].get("metrics", results[0].get("scores"))
            row = {"Case": label if name == GRAMIAN else ""}
            row |= (
                {"Library": name}
                if any(len(other_case) > 1 for other_case in cases.values())
                else {}
            )
            row |= (
                {"Time": format_duration(results)}
                if {"seconds", "timeout"} & results[0].keys()
                else {}
            )
            for key in [key for key in metrics if key not in ("seconds", "timeout")]:
                row[key] = (
                    f"{metrics[key]:.2f}" if key.startswith("Log") else format_number(metrics[key])
                )
            rows.append(row)
    return format_table(rows)


def find_loss_metric(case, name):
    """Return the metric in which the peer `name` beats gramian, or None.

    A lower error is a loss at any speed. A lower time in every run is a loss unless gramian's
    error is lower. Values within TIE_RATIO of each other are a tie.
    """
    if name in NON_PEERS:
        return None
    gramian, peer = case[GRAMIAN][0], case[name][0]
    error_metrics = [key for key in ERROR_METRICS if key in gramian and key in peer]
    for key in error_metrics:
        if peer[key] < TIE_RATIO * gramian[key]:
            return key
    if "seconds" not in gramian or "seconds" not in peer:
        return None
    is_more_accurate = any(gramian[key] < TIE_RATIO * peer[key] for key in error_metrics)
    is_slower = all(
        peer_run["seconds"] < TIE_RATIO * gramian_run["seconds"]
        for peer_run, gramian_run in zip(case[name], case[GRAMIAN], strict=False)
    )
    return "Time" if is_slower and not is_more_accurate else None


def format_losses(runs):
    losses = [
        (f"{table}: {label}" + f" ({isa})" * (len(runs) > 1), case, name, metric)
        for isa, (_, tables) in runs.items()
        for table, cases in tables.items()
        for label, case in cases.items()
        for name in case
        if (metric := find_loss_metric(case, name))
    ]

    def format_value(results, metric):
        return format_duration(results) if metric == "Time" else format_number(results[0][metric])

    rows = [
        {
            "Case": label,
            "Peer": name,
            "Metric": metric,
            "Ours": format_value(case[GRAMIAN], metric),
            "Theirs": format_value(case[name], metric),
        }
        for label, case, name, metric in losses
        if metric != "Time" or get_median_seconds(case[GRAMIAN]) >= MIN_LISTED_SECONDS
    ]
    parts = [format_table(rows)] if rows else []
    if unlisted_count := len(losses) - len(rows):
        parts.append(f"We also lose {unlisted_count} calls that take us under a millisecond.")
    return "\n\n".join(parts) or "Nowhere."


def format_headlines(runs):
    rows = defaultdict(dict)
    for isa, (_, tables) in runs.items():
        for label, case in tables["Kernel matrices"].items():
            if label.endswith(HEADLINE_SUFFIXES):
                ratio = format_speedup(case, "scikit-learn")
                rows[label][isa] = f"{format_duration(case[GRAMIAN])}, {ratio} scikit-learn"
    return format_table([{"Case": label} | row for label, row in rows.items()])


def format_sweep_summary(tables):
    cases = [case for name in tables if name.startswith("Sweep") for case in tables[name].values()]
    speedups = [
        min(compute_speedup(case, name) for name in case if name not in NON_PEERS)
        for case in cases
        if case.keys() - NON_PEERS
    ]
    return (
        f"{len(speedups)} further cases cover every kernel and interface on edge-case shapes and "
        "containers. The median speed-up over the fastest peer is "
        f"{median(speedups):.2g}x, and the lowest {min(speedups):.2g}x."
    )


def plot_speedups(tables):
    figure, axes = plt.subplots(1, 2, figsize=(9, 3.4), sharey=True, layout="constrained")
    for ax, size, label in zip(axes, "nd", ["n, with d = 8", "d, with n = 1,000"], strict=True):
        lines = defaultdict(dict)
        for case in tables[f"Sweep over {size}"].values():
            lines[case[GRAMIAN][0]["kernel"]][case[GRAMIAN][0][size]] = compute_speedup(
                case, "scikit-learn"
            )
        for kernel, line in lines.items():
            ax.semilogx(*zip(*sorted(line.items()), strict=True), "o-", label=kernel)
        ax.axhline(1, color="k", linestyle="--", linewidth=1)
        ax.set(xlabel=label)
    axes[0].set(ylabel="K(X, Y): speed-up over scikit-learn", ylim=0)
    axes[0].legend()
    return figure


def plot_surrogates(tables):
    """Plot RMSE against time for gramian and each peer that finished, one panel per data set."""
    cases = dict(tables["Large data sets"])
    cases |= {label: case for label, case in tables["Simulators"].items() if "1,000" in label}
    shape = math.ceil((len(cases) + 1) / 4), 4  # the extra panel holds the legend
    figure, axes = plt.subplots(*shape, figsize=(10, 2.6 * shape[0]), layout="constrained")
    styles, handles = {GRAMIAN: {"color": "C3", "marker": "*", "markersize": 14, "zorder": 3}}, {}
    for ax in axes.flat[len(cases) :]:
        ax.set_axis_off()
    for ax, (label, case) in zip(axes.flat, cases.items(), strict=False):
        errors = []
        for name, (result, *_) in case.items():
            if "RMSE" not in result or (name != GRAMIAN and name in NON_PEERS):
                continue
            color, marker = PEER_STYLES[(len(styles) - 1) % len(PEER_STYLES)]
            style = styles.setdefault(
                name, {"color": color, "marker": marker, "fillstyle": "none", "mew": 1.5}
            )
            (handles[name],) = ax.semilogx(result["seconds"], result["RMSE"], ls="", **style)
            errors.append(result["RMSE"])
        ax.set(title=label, xlabel="seconds to fit and predict", ylabel="RMSE", xlim=(0.5, 200))
        ax.xaxis.set_major_formatter("{x:g}")
        if errors and max(errors) > 20 * min(errors):  # spans a decade, so it has labeled ticks
            ax.set(yscale="log", ylim=(min(errors) / 2, max(errors) * 2))
        elif errors:
            ax.set_ylim(0, 1.15 * max(errors))
    axes.flat[-1].legend(handles.values(), handles, loc="center", frameon=False)
    return figure


def format_machine(machine):
    build, cpu = machine["gramian"], machine["cpu"]
    versions = ", ".join(f"{name} {version}" for name, version in sorted(build["versions"].items()))
    return (
        f"{cpu.get('brand_raw', machine['machine'])}, {build['threads']} threads, {build['isa']}, "
        f"{build['blas']}, {machine['system']}, Python {machine['python_version']}.\n\n{versions}."
    )


def generate_sections(runs, output_directory):
    machine, tables = next(iter(runs.values()))
    yield "Machine", format_machine(machine)
    if "Kernel matrices" in tables:
        yield "Headlines", format_headlines(runs)
    yield "Where we lose", format_losses(runs)
    plots = {"Sweep over n": plot_speedups, "Large data sets": plot_surrogates}
    for name, cases in list(tables.items()):
        image = ""
        if name in plots:
            path = f"images/{plots[name].__name__.removeprefix('plot_')}.png"
            plots[name](tables).savefig(output_directory / path)
            image = f"![{name}]({path})\n\n"
        if name == "Sweep over n":
            yield "Sweep", image + format_sweep_summary(tables)
        elif cases and not name.startswith("Sweep"):
            has_metrics = all(
                {"scores", "metrics"} & case[GRAMIAN][0].keys() for case in cases.values()
            )
            yield name, image + (format_metrics_table if has_metrics else format_speed_table)(cases)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", help="repeats, and other instruction sets")
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[1] / "docs")
    arguments = parser.parse_args()
    (arguments.output / "images").mkdir(parents=True, exist_ok=True)
    for name, runs in read_runs(arguments.runs).items():
        page, page_sections = arguments.output / name, generate_sections(runs, arguments.output)
        preface = page.read_text("utf-8").split(MARKER)[0] if page.exists() else "# Benchmarks\n\n"
        body = "".join(f"\n\n## {title}\n\n{text}" for title, text in page_sections)
        page.write_text(preface + MARKER + body + "\n", encoding="utf-8")
        print(f"wrote {page}")


if __name__ == "__main__":
    main()
