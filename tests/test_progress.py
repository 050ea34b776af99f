"""Bars say how far the work is."""

from itertools import groupby

import numpy as np
import pytest
from conftest import small_q

import probcdm as pc
from probcdm.inference import NUTS, SVI, Gibbs
from probcdm.progress import Bar, progress_bar, shown

pytestmark = pytest.mark.filterwarnings("ignore::probcdm.ConvergenceWarning")


@pytest.mark.parametrize(
    ("label", "engine"),
    [
        ("EM", "em"),
        ("PSO-EM", "pso-em"),
        ("MAP", "map"),
        ("Gibbs", Gibbs(sweeps=20, max_sweeps=20, warmup=5)),
        ("NUTS", NUTS(2, 8, 8, 8, max_depth=2)),
        ("SVI", SVI(draws=2)),
    ],
)
def test_an_engines_bar_rises_most_of_the_way_and_never_falls(small, monkeypatch, label, engine):
    moves, update = [], Bar.update
    monkeypatch.setattr(Bar, "update", lambda bar, n=1: (update(bar, n), moves.append((bar.desc, bar.n / bar.total))))
    pc.fit(pc.LCDM(small_q(), "dina"), small.responses, engine, progress=True)
    shares = {name: [share for _, share in own] for name, own in groupby(moves, lambda move: move[0])}[label]
    assert (np.diff(shares) >= 0).all()
    assert shares[0] < 0.5 < shares[-1] <= 1


def test_a_gap_that_falls_geometrically_moves_the_bar_evenly():
    with shown(True), progress_bar("Work") as bar:
        shares = [bar.near(gap, 1e-4) or bar.n for gap in (1, 1e-1, 1e-2, 10, np.nan, 1e-5)]
    np.testing.assert_allclose(shares, 0.99 * np.array([0, 0.25, 0.5, 0.5, 0.5, 1]))


def test_bars_that_are_off_stay_off_within(small, monkeypatch, capsys):
    monkeypatch.setattr("probcdm.progress.DELAY", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    with shown(False):
        pc.fit(pc.LCDM(small_q()), small.responses, "em").mastery()
    assert not capsys.readouterr().err
