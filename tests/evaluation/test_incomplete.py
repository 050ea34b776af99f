"""Tests of rules and of Q rows where no item measures an attribute alone; and how results print."""

import numpy as np
import pandas as pd
import pytest
from conftest import shared, small_q
from error_rates import answers_to

import probcdm as pc
from probcdm import evaluation as ev


@pytest.fixture(scope="module")
def pisa():
    q = pd.read_csv(shared("data/pisa00/qmatrix.csv"), index_col=0)
    rules = pd.Series("dina", q.index).mask(q.index == "R077Q03", "dino")
    return q, answers_to(q, rules, 3000, np.random.default_rng(0))


def test_true_rules_and_rows_stand_and_a_false_rule_falls(pisa):
    fit = pc.fit(pc.LCDM(pisa[0]), pisa[1], "em")
    p = ev.rule_tests(fit).tests["p_value"].xs("dina", level="rule")
    assert p.pop("R077Q03") < 0.001 and len(p) == 24 and (p < 0.05).sum() <= 3
    assert len(ev.validate_qmatrix(fit).changes) <= 1


def test_a_missing_entry_is_found_and_needless_ones_not_confirmed(pisa):
    wrong = pisa[0].copy()
    needless = ["R110Q04", "R077Q05", "R216Q01", "R236Q02"]
    wrong.loc["R088Q01", "A2"], wrong.loc[needless, "A4"] = 0, 1
    found = ev.validate_qmatrix(pc.fit(pc.LCDM(wrong), pisa[1], "em"))
    assert found.changes.loc["R088Q01", "add"] == ["A2"] and len(found.changes.drop(needless, errors="ignore")) <= 2
    removed = found.suggested.loc[needless, "A4"] == 0
    assert removed.any() and (removed | removed.index.isin(found.undecided.index)).sum() >= 3
    assert " of 26 rows" in repr(found) and "R088Q01" in found._repr_html_()


def test_what_cannot_be_told_is_declined():
    """Attributes b and c go together in every item."""
    q = pd.DataFrame([[1, 0, 0]] * 4 + [[0, 1, 1]] * 6, [f"i{j}" for j in range(10)], list("abc"))
    fit = pc.fit(pc.LCDM(q), answers_to(q, pd.Series("dina", q.index), 1500, np.random.default_rng(1)), "em")
    found = ev.rule_tests(fit)
    assert found.declined.xs("dina", level="rule").str.startswith("not identified").sum() == 6
    assert ev.validate_qmatrix(fit).changes.empty


def test_results_print_as_tables(small):
    fit = pc.fit(small.truth.model, small.responses, "em")
    found = ev.model_fit(fit)
    assert repr(found).split("\n")[2].split()[:2] == [f"{found.m2:.3f}", str(found.df)]
    assert (
        ev.reliability(fit).tables()["Classification"].loc["whole pattern", "accuracy"] == ev.reliability(fit).accuracy
    )


def test_an_attribute_that_few_lack_is_not_removed():
    model = pc.LCDM(small_q(3), "dina")
    data = pc.simulate(model, 3000, prevalence=[0.3, 0.5, 0.93]).responses
    assert ev.validate_qmatrix(pc.fit(pc.LCDM(small_q(3)), data, "em")).changes.empty


def test_m2_asks_for_booklets_that_went_to_unlike_students():
    model = pc.LCDM(small_q(), "dina")
    weak, strong = (pc.simulate(model, 600, prevalence=p).responses.to_frame() for p in (0.3, 0.7))
    answers = pd.concat([weak.iloc[:, :9], strong.iloc[:, 3:]], ignore_index=True)
    with pytest.raises(pc.DataError, match="booklet"):
        ev.model_fit(pc.fit(model, answers, "em"))
    assert ev.model_fit(pc.fit(model, answers, "em", groups=np.arange(1200) // 600)).p_value > 0.01
