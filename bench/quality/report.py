"""Markdown tables of the scores of one build, or of two side by side.

`builds` is a list of the frames of `load_scores`, with equal indices. The second, if present, is
the build that the first is compared with.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bench.quality.metrics import compute_error_ratio, compute_geometric_mean
from bench.quality.problems import draw_specification
from bench.quality.real_sets import UCI_SETS
from bench.quality.references import TABULAR_REFERENCES
from bench.quality.results import REFERENCE_LABEL
from bench.quality.scores import REGIONS, load_scores, read_table
from bench.quality.suites import Selection, get_index

type Builds = list[pd.DataFrame]
type Groups = dict[str, list[str]]

LISTED_CASE_COUNT = 12
MIN_COVERAGE = 0.85
MIN_COVERAGE_ROW_COUNT = 30


@dataclass(frozen=True)
class Column:
    """A statistic of a group's scores. A paired one takes the scores of both builds."""

    title: str
    compute: Callable[..., float]
    format: str = ".3g"
    is_paired: bool = False

    def format_cell(self, builds: Builds) -> str:
        values = [self.compute(*builds)] if self.is_paired else map(self.compute, builds)
        first, *others = ("-" if np.isnan(value) else f"{value:{self.format}}" for value in values)
        return first + "".join(f" ({other})" for other in others)


def make_column(title: str, field: str, aggregate: Callable, format: str = ".3g") -> Column:
    """Return the column that applies `aggregate` to the scores' `field`."""
    return Column(title, lambda scores: aggregate(scores[field]), format)


def make_exceedance_column(region: str, threshold: float) -> Column:
    """Return the share of error ratios above `threshold`. A fit without a result counts."""

    def compute_share(scores: pd.DataFrame) -> float:
        ratios = scores[f"{region}_ratio"].mask(scores[f"{region}_error"].isna(), np.inf)
        return (ratios.dropna() > threshold).mean()

    return Column(f">{threshold:g}x", compute_share, ".1%")


def make_undercoverage_column(region: str) -> Column:
    """Return the share of problems with enough rows whose coverage is below MIN_COVERAGE."""

    def compute_share(scores: pd.DataFrame) -> float:
        coverage = scores.loc[scores["row_count"] >= MIN_COVERAGE_ROW_COUNT, f"{region}_coverage"]
        return (coverage.dropna() < MIN_COVERAGE).mean()

    return Column(f"coverage <{MIN_COVERAGE}", compute_share, ".1%")


def make_change_column(region: str) -> Column:
    """Return the geometric mean of the first build's error over the second's."""
    field = f"{region}_error"

    def compute_change(new: pd.DataFrame, old: pd.DataFrame) -> float:
        return compute_geometric_mean(compute_error_ratio(new[field], old[field]))

    return Column("error ratio", compute_change, ".3f", is_paired=True)


def make_failure_column(kind: str) -> Column:
    """Return the number of cases with the failure `kind`."""
    return make_column(kind, "failure", lambda failures: (failures == kind).sum(), "d")


def compute_pooled_coverage(scores: pd.DataFrame) -> float:
    """Return the coverage of all inside queries together."""
    scores = scores.dropna(subset="inside_coverage")
    if scores.empty:
        return np.nan
    return np.average(scores["inside_coverage"], weights=scores["query_count"])


MEAN, MAX, GEOMETRIC_MEAN = pd.Series.mean, pd.Series.max, compute_geometric_mean
ERROR = make_column("RMSE / std", "inside_error", MEAN, ".4g")
COVERAGE = Column("coverage", compute_pooled_coverage, ".3f")
CLAIMED = make_column("claimed / true", "claimed_ratio", GEOMETRIC_MEAN, ".2f")
MAX_SPREAD = make_column("max seed spread", "seed_spread", MAX, ".1%")
FIT_TIME = make_column("fit s", "fit_seconds", GEOMETRIC_MEAN)
TIME_CHANGE = Column(
    "time ratio",
    lambda new, old: GEOMETRIC_MEAN(new["fit_seconds"] / old["fit_seconds"]),
    ".2f",
    is_paired=True,
)
RAW_ERROR = Column("RMSE", lambda scores: MEAN(scores["inside_error"] * scores["y_std"]), ".5g")
OVER_BEST = make_column("over best", "inside_ratio", GEOMETRIC_MEAN, ".3f")
COMMON_COLUMNS = [COVERAGE, CLAIMED, FIT_TIME, make_change_column("inside"), TIME_CHANGE]


def format_rows(title: str, header: list[str], rows: list[list[str]]) -> str:
    """Return a Markdown section with an aligned table, or "" if there are no rows."""
    if not rows:
        return ""
    widths = [max(map(len, cells)) for cells in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    padded_lines = (" | ".join(map(str.ljust, line, widths, strict=True)) for line in lines)
    table = "".join(f"| {line} |\n" for line in padded_lines)
    return f"## {title}\n\n{table}\n"


def format_groups(title: str, builds: Builds, groups: Groups, columns: list[Column]) -> str:
    """Return a table with a row for each group of cases."""
    columns = [column for column in columns if len(builds) == 2 or not column.is_paired]
    rows = []
    for name, cases in groups.items():
        if cases:
            subsets = [scores.loc[cases] for scores in builds]
            rows.append([name, str(len(cases)), *(item.format_cell(subsets) for item in columns)])
    return format_rows(title, ["", "count", *(column.title for column in columns)], rows)


def format_cases(title: str, builds: Builds, ranking: pd.Series, columns: list[Column]) -> str:
    """Return a table of the cases with the largest values of `ranking`."""
    columns = [column for column in columns if len(builds) == 2 or not column.is_paired]
    rows = [
        [
            case,
            *(column.format_cell([scores.loc[[case]] for scores in builds]) for column in columns),
            str(builds[0].loc[case, "description"]),
        ]
        for case in ranking.dropna().nlargest(LISTED_CASE_COUNT).index
    ]
    return format_rows(title, ["case", *(column.title for column in columns), "problem"], rows)


def group_by_family(cases: Iterable[str]) -> Groups:
    """Return all generated `cases`, and then those of each family."""
    cases = list(cases)
    members: Groups = {}
    for case in cases:
        for family in draw_specification(get_index(case)).families:
            members.setdefault(family, []).append(case)

    def compute_sort_key(family: str) -> tuple[str, int, str]:
        factor, _, value = family.partition("=")
        lower_bound = value.partition("-")[0]
        return factor, int(lower_bound) if lower_bound.isdecimal() else 0, value

    return {"all": cases} | {name: members[name] for name in sorted(members, key=compute_sort_key)}


def group_by_parent(cases: Iterable[str]) -> Groups:
    """Return `cases` grouped by their names without the last part."""
    groups: Groups = {}
    for case in cases:
        groups.setdefault(case.rpartition("/")[0], []).append(case)
    return dict(sorted(groups.items(), key=lambda item: (len(item[0]), item[0])))


def format_generated_suite(builds: Builds) -> Iterator[str]:
    """Yield the tables by family, and the lists of the worst problems."""
    scores, families = builds[0], group_by_family(builds[0].index)
    for region in REGIONS:
        columns = [
            make_column("over best", f"{region}_ratio", GEOMETRIC_MEAN, ".3f"),
            make_column("worst", f"{region}_ratio", MAX),
            *(make_exceedance_column(region, threshold) for threshold in (1.5, 2)),
            make_column("coverage", f"{region}_coverage", MEAN, ".3f"),
            make_undercoverage_column(region),
            make_change_column(region),
        ]
        yield format_groups(f"Generated problems, {region} the data", builds, families, columns)
    columns = [
        CLAIMED,
        make_column("mean seed spread", "seed_spread", MEAN, ".1%"),
        MAX_SPREAD,
        *map(make_failure_column, ("exception", "non-finite", "absurd")),
        FIT_TIME,
        TIME_CHANGE,
    ]
    yield format_groups("Generated problems: reliability and time", builds, families, columns)
    for region in REGIONS:
        columns = [
            make_column("over best", f"{region}_ratio", MAX),
            make_column("RMSE / std", f"{region}_error", MAX),
            make_column("coverage", f"{region}_coverage", MAX, ".3f"),
            make_change_column(region),
        ]
        yield format_cases(f"Worst problems, {region}", builds, scores[f"{region}_ratio"], columns)
    coverage = scores.loc[scores["row_count"] >= MIN_COVERAGE_ROW_COUNT, "inside_coverage"]
    ranking = -coverage[coverage < MIN_COVERAGE]
    yield format_cases("Lowest coverage, inside", builds, ranking, [COVERAGE, CLAIMED, OVER_BEST])


def format_suite(suite: str, builds: Builds, tabular_references: list[str]) -> Iterator[str]:
    """Yield the tables of `suite`. `tabular_references` names those that have results."""
    cases = list(builds[0].index)
    single_cases = {case.partition("/")[2]: [case] for case in sorted(cases)}
    match suite:
        case "generated":
            yield from format_generated_suite(builds)
        case "real" | "projection":
            columns = [ERROR, RAW_ERROR, *([OVER_BEST] if suite == "real" else []), MAX_SPREAD]
            yield format_groups(f"Suite {suite}", builds, single_cases, columns + COMMON_COLUMNS)
            uci_groups = {name: group for name, group in single_cases.items() if name in UCI_SETS}
            uci_groups["all"] = [case for (case,) in uci_groups.values()]
            columns = [
                make_column("over best", "tabular_ratio", GEOMETRIC_MEAN, ".3f"),
                make_column("worst", "tabular_ratio", MAX, ".3f"),
                make_change_column("inside"),
            ]
            title = f"UCI sets, over the best of: {', '.join(tabular_references)}"
            yield format_groups(title, builds, uci_groups, columns)
        case "arylation":
            columns = [ERROR, make_column("worst", "inside_error", MAX), OVER_BEST, *COMMON_COLUMNS]
            yield format_groups(
                "direct_arylation, by rows", builds, group_by_parent(cases), columns
            )
        case "emulation":
            ratio = Column(
                "emulation ratio",
                lambda scores: GEOMETRIC_MEAN(
                    compute_error_ratio(scores["crps"], scores["published_score"])
                ),
            )
            columns = [ratio, *COMMON_COLUMNS]
            yield format_groups("Emulation, by rows", builds, group_by_parent(cases), columns)
        case "forecast":
            ratio = Column(
                "over published",
                lambda scores: GEOMETRIC_MEAN(scores["inside_error"] / scores["published_score"]),
            )
            columns = [RAW_ERROR, ratio, *COMMON_COLUMNS]
            yield format_groups("Forecasts", builds, single_cases, columns)
            groups = {"abcd": group_by_parent(cases).get("forecast/abcd", [])}
            yield format_groups("abcd_series, pooled", builds, groups, columns[1:])
        case "campaign":
            columns = [
                make_column("mean best yield", "best_y", MEAN, ".1f"),
                make_column("worst", "best_y", pd.Series.min, ".1f"),
                make_column("refused steps", "refusal_count", pd.Series.sum, ".0f"),
                make_failure_column("exception"),
            ]
            yield format_groups("direct_arylation campaigns", builds, {"all": cases}, columns)


def format_failures(label: str, scores: pd.DataFrame) -> str:
    """Return the list of all failed fits in `scores`, which is indexed by case."""
    rows = [
        [case, row.failure, " ".join(row.message.split())[:100], str(row.description)]
        for case, row in scores.dropna(subset="failure").iterrows()
    ]
    return format_rows(f"Failures of {label}", ["case", "kind", "message", "problem"], rows)


def format_report(output_directory: Path, labels: list[str], selection: Selection) -> str:
    """Return the report on the selected cases that all of the one or two `labels` have."""
    builds = [load_scores(output_directory, label, selection) for label in labels]
    cases = builds[0].index.intersection(builds[-1].index)
    builds = [scores.loc[cases] for scores in builds]
    references = read_table(output_directory, REFERENCE_LABEL, selection)
    available = set(references.dropna(subset="inside_error")["model"])
    tabular_references = [name for name in TABULAR_REFERENCES if name in available]
    title = labels[0] + "".join(f" (in parentheses: {label})" for label in labels[1:])
    sections = [f"# Quality of {title}: {len(cases)} cases\n\n"]
    for suite in selection.suites:
        subsets = [scores[scores["suite"] == suite] for scores in builds]
        if not subsets[0].empty:
            sections += format_suite(suite, subsets, tabular_references)
    if len(builds) == 2:
        change = compute_error_ratio(builds[0]["inside_error"], builds[1]["inside_error"])
        columns = [make_change_column("inside"), ERROR, OVER_BEST]
        sections.append(format_cases("Largest regressions", builds, change[change > 1.01], columns))
    sections += map(format_failures, labels, builds, strict=True)
    sections.append(format_failures(REFERENCE_LABEL, references.set_index("case")))
    return "".join(sections)
