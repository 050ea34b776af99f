"""What real classes do to a test must not lead to NaN."""

import numpy as np
import pytest
from conftest import small_q

import probcdm as pc

MODELS = {
    "default": lambda q: (pc.LCDM(q), {}),
    "maximum likelihood": lambda q: (pc.LCDM(q), {"engine": "em", "prior": False}),
    "hiercdf": lambda q: (pc.HierCDF(q, [("a", "b")]), {}),
    "paper": lambda q: (pc.HierCDF(q, [("a", "b")], pooling=False), {}),
}


@pytest.mark.filterwarnings("ignore::probcdm.ConvergenceWarning")
@pytest.mark.parametrize("kind", MODELS)
def test_a_class_of_25_with_every_oddity(small, kind, tmp_path):
    answers = small.responses.to_frame().iloc[:25].assign(i0=1.0, i1=0.0).drop(columns="i2")
    answers.iloc[3] = np.nan
    model, options = MODELS[kind](small_q().assign(untested=0))
    fit = pc.fit(model, answers, **options)
    mastery = fit.mastery()
    assert mastery.shape == (25, 4) and ((mastery >= 0) & (mastery <= 1)).all(axis=None)
    assert np.isfinite(fit.predict(fit.data)).all()
    notes = " ".join(fit.notes())
    assert all(name in notes for name in ("'i0'", "'i1'", "'i2'", "'untested'", "no answers"))
    students = pc.reporting.student_table(fit)
    assert students["note"].tolist() == [""] * 3 + ["no answers"] + [""] * 21
    assert students["learn_next"].iloc[3] == "" and "untested" not in set(students["learn_next"])
    page = pc.reporting.report(fit, tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Everyone got it right" in page and "Nobody got it right" in page and "nan%" not in page


def test_a_student_with_no_answers_gets_the_populations_probabilities(small):
    answers = small.responses.to_frame()
    answers.iloc[0] = np.nan
    fit = pc.fit(pc.LCDM(small_q()), answers, engine="em")
    shares = fit.class_probabilities()
    expected = [shares[[pattern[k] == "1" for pattern in shares.index]].sum() for k in range(3)]
    np.testing.assert_allclose(fit.mastery().iloc[0], expected)
