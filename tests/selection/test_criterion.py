"""The acceptance test, and the held-out predictions that it compares."""

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import norm, ttest_rel

from gramian._selection import criterion
from gramian._selection.criterion import (
    HeldOutLoss,
    accept_candidate,
    compute_normal_crps,
    compute_paired_z_score,
)


@pytest.mark.parametrize(("error", "std"), [(0, 1), (0.3, 2), (-4, 0.5)])
def test_crps_matches_its_integral(error, std):
    below = quad(lambda t: norm.cdf(t, scale=std) ** 2, -30, error)[0]
    above = quad(lambda t: norm.sf(t, scale=std) ** 2, error, 30)[0]
    assert compute_normal_crps(np.array(error), np.array(std)) == pytest.approx(below + above)


def test_z_score_matches_the_paired_t_test(rng):
    old, new = rng.exponential(size=(2, 500))
    assert compute_paired_z_score(old, new) == pytest.approx(
        ttest_rel(old, new).statistic, rel=0.01
    )
    assert compute_paired_z_score(old, np.append(new[1:], np.inf)) == -np.inf


@pytest.mark.parametrize(
    ("crps_z", "squared_error_z", "minimum", "expected"),
    [
        (0.2, 0, criterion.MORE_COMPLEX, True),
        (-0.2, 0.2, criterion.MORE_COMPLEX, False),
        (3, -3, criterion.MORE_COMPLEX, False),
        (-0.2, -0.2, criterion.WITH_EVIDENCE, True),
        (-3, 0.2, criterion.WITH_EVIDENCE, False),
        (-3, 3, criterion.WITH_EVIDENCE, True),
        (-2, -2, criterion.EXTRAPOLATING, True),
        (0.2, 0.2, criterion.WITHOUT_EVIDENCE, False),
        (0.2, 0.2, criterion.REGULARIZING, True),
        (3, -0.5, criterion.REGULARIZING, False),
    ],
)
def test_acceptance_rule(crps_z, squared_error_z, minimum, expected):
    losses, differences = np.full(100, 5.0), np.resize([-1.0, 1.0], 100)
    candidate = HeldOutLoss(*(losses - differences - z / 10 for z in (crps_z, squared_error_z)))
    incumbent = HeldOutLoss(losses, losses)
    assert accept_candidate(incumbent, candidate, minimum) == expected
