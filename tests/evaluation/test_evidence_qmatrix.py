"""The checks of a Q-matrix before fitting."""

import numpy as np
import pandas as pd
import pytest
from conftest import small_q

import probcdm as pc
from probcdm import evaluation as ev


def table(rows):
    """From words such as "a ab", one for each item."""
    words, names = rows.split(), sorted(set(rows) - {" "})
    return pd.DataFrame(
        [[int(k in word) for k in names] for word in words], [f"i{j}" for j in range(len(words))], names
    )


def findings(q, **options):
    found = ev.check_qmatrix(q, **options).query("level != 'ok'")
    return set(zip(found["level"], found["check"], strict=True))


def test_a_sound_matrix_has_only_good_news():
    assert set(ev.check_qmatrix(small_q())["level"]) == {"ok"}


def test_thinly_measured_attributes_are_named_gravest_first():
    found = ev.check_qmatrix(table("a a a b b c").assign(d=0)).query("check == 'coverage'")
    assert found["level"].tolist() == ["problem", "problem", "caution"]
    assert all(f"'{name}'" in message for name, message in zip("dcb", found["message"], strict=True))


def test_attributes_that_always_go_together():
    assert ("problem", "separation") in findings(table("a a a bc bc bc abc"))


@pytest.mark.parametrize("rule", ["dina", "dino"])
@pytest.mark.parametrize("hierarchy", [None, [("a", "b")], [("a", "b"), ("b", "c")], [("a", "c"), ("b", "c")]])
def test_completeness_agrees_with_listing_the_patterns(rule, hierarchy):
    random, outcomes = np.random.default_rng(0), set()
    for _ in range(30):
        q = table(" ".join([*random.choice(["a", "b", "c", "ab", "ac", "bc"], 6), "abc"]))
        model = pc.LCDM(q, rule, hierarchy=hierarchy)
        held = model.patterns.astype(int) @ q.to_numpy().T
        ideal = held == q.sum(axis=1).to_numpy() if rule == "dina" else held > 0
        merged = len(np.unique(ideal, axis=0)) < len(ideal)
        assert (("problem", "completeness") in findings(q, rule=rule, hierarchy=hierarchy)) == merged
        outcomes.add(merged)
    assert outcomes == {True, False}


def test_dina_identifiability_agrees_with_the_rank_of_the_information():
    for rows, identified in (("a b ab ab ab", False), ("a a b ab ab ab", True)):
        model = pc.LCDM(table(rows), "dina")
        assert (pc.simulate(model, 50).truth.n_parameters == 2 * len(rows.split()) + 3) == identified
        assert (("problem", "identifiability") not in findings(table(rows), rule="dina")) == identified


def test_attributes_that_share_too_few_items():
    assert ("caution", "identifiability") in findings(table("ab ac bc abc ab"))
    assert ("problem", "identifiability") in findings(table("abcd abcd abcd"))


def test_broad_items():
    assert ("problem", "size") in findings(table("abcdefghi"))
    assert ("problem", "size") not in findings(table("abcdefghi"), rule="dina")


def test_hundreds_of_attributes_need_no_patterns():
    names = [f"k{k}" for k in range(734)]
    q = pd.DataFrame(np.tile(np.eye(734, dtype=int), (3, 1)), [f"i{j}" for j in range(3 * 734)], names)
    assert findings(q, hierarchy=[(names[k // 2], names[k]) for k in range(1, 734)]) == {("caution", "size")}


@pytest.mark.parametrize("method", ["wald", "pvaf"])
def test_a_prerequisite_that_an_item_lists_is_not_removed(method):
    q = pd.DataFrame([[1, 0], [1, 1], [0, 1]] * 4, columns=["a", "b"])
    data = pc.simulate(pc.LCDM(q, "dina", hierarchy=[("a", "b")]), 2000).responses
    assert ev.validate_qmatrix(pc.fit(pc.LCDM(q, hierarchy=[("a", "b")]), data, "em"), method).changes.empty
