"""Each plot draws the fit's own numbers, and stays readable at any size."""

import matplotlib
import numpy as np
import pandas as pd
import pytest
from conftest import small_q
from matplotlib import pyplot

import probcdm as pc
from probcdm import reporting

matplotlib.use("Agg")
EDGES = [("b", "c"), ("a", "c"), ("a", "b")]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def lcdm(small):
    return pc.fit(pc.LCDM(small_q(), hierarchy=EDGES[:1]), small.responses, engine="em")


@pytest.fixture(scope="module")
def hiercdf(small):
    return pc.fit(pc.HierCDF(small_q(), EDGES), small.responses.take(np.arange(100)))


@pytest.fixture(scope="module")
def large():
    model = pc.HierCDF(np.eye(734), [(k // 3, k) for k in range(1, 734)])
    return pc.simulate(model, 80).truth


def test_the_heat_map(lcdm):
    ax = reporting.plot_mastery(lcdm, students=[5, 2], attributes=["c", "a"])
    np.testing.assert_allclose(ax.images[0].get_array(), lcdm.mastery().loc[[5, 2], ["c", "a"]])
    assert [text.get_text() for text in ax.get_yticklabels()] == ["5", "2"]
    assert np.all(np.diff(reporting.plot_mastery(lcdm).images[0].get_array().mean(axis=1)) <= 1e-12)


def test_class_proportions(lcdm, hiercdf):
    widths = [bar.get_width() for bar in reporting.plot_classes(lcdm, top=3).patches]
    np.testing.assert_allclose(widths[:3], lcdm.class_probabilities().nlargest(3))
    assert sum(widths) == pytest.approx(1)
    heights = [bar.get_height() for bar in reporting.plot_classes(hiercdf).patches]
    np.testing.assert_allclose(heights, np.bincount((hiercdf.mastery() > 0.5).sum(axis=1), minlength=4) / 100)


def test_item_probabilities(lcdm):
    ends = np.array(reporting.plot_items(lcdm).collections[0].get_segments())[..., 0]
    np.testing.assert_allclose(ends, lcdm.item_probabilities()[["000", "111"]], atol=1e-9)


def test_the_hierarchy_shows_mastery_and_dependence(hiercdf):
    ax = reporting.plot_hierarchy(hiercdf, student=3)
    np.testing.assert_allclose(ax.collections[0].get_array(), hiercdf.mastery().loc[3])
    dependence = hiercdf.dependence().loc[3][[("a", "c"), ("a", "b"), ("b", "c")]]
    assert np.corrcoef([arrow.get_linewidth() for arrow in ax.patches], dependence)[0, 1] == pytest.approx(1, abs=1e-4)


def test_the_radar(hiercdf):
    mastery, _, plus, minus = (line.get_ydata()[:-1] for line in reporting.plot_student(hiercdf, 3).lines)
    np.testing.assert_allclose(mastery, hiercdf.mastery().loc[3])
    assert plus[1] == pytest.approx(hiercdf.c_plus().loc[3, ("a", "b")], abs=1e-6)
    assert minus[2] == pytest.approx(hiercdf.c_minus().loc[3, EDGES[:2]].prod() ** 0.5, abs=1e-6)
    with pytest.raises(pc.DataError, match="no student 'nobody'"):
        reporting.plot_student(hiercdf, "nobody")


@pytest.mark.slow
def test_convergence(lcdm, small):
    np.testing.assert_allclose(reporting.plot_convergence(lcdm).lines[0].get_ydata(), lcdm.estimate.history)
    sampled = pc.fit(pc.LCDM(small_q(), rule="dina"), small.responses.take(np.arange(40)), engine="gibbs")
    ax = reporting.plot_convergence(sampled)
    site, place = ax.get_ylabel().rstrip("]").split("[")
    assert len(ax.lines) == sampled.estimate.chains
    drawn = np.concatenate([line.get_ydata() for line in ax.lines])
    np.testing.assert_array_equal(drawn, sampled.estimate.draws[site].flatten(1)[:, int(place)])


def test_calibration_of_the_true_model_is_on_the_diagonal():
    truth = pc.simulate(pc.LCDM(small_q()), 2000, seed=2).truth
    predicted, observed = reporting.plot_calibration(truth, bins=4).lines[1].get_data()
    np.testing.assert_allclose(observed, predicted, atol=0.05)
    assert len(predicted) == 4  # one chance for all would be on the diagonal too


def test_calibration_on_held_out_answers(small):
    train, test = pc.evaluation.split_answers(small.responses)
    fit = pc.fit(pc.LCDM(small_q()), train, engine="em")
    table = pc.evaluation.calibration(test.to_long()["score"], fit.predict(test))
    np.testing.assert_allclose(reporting.plot_calibration(fit, test).lines[1].get_ydata(), table["observed"])


@pytest.mark.parametrize("name", ["mastery", "classes", "items", "hierarchy", "student"])
def test_734_attributes_do_not_crowd_a_plot(large, name):
    ax = getattr(reporting, f"plot_{name}")(large, *([1] if name == "student" else []))
    ax.figure.canvas.draw()
    assert len(ax.texts) + len(ax.get_xticklabels()) + len(ax.get_yticklabels()) < 30
    assert ax.has_data()
    assert ax.figure.get_size_inches().max() <= 13


def test_part_of_a_large_hierarchy_is_named(large):
    names = {text.get_text() for text in reporting.plot_hierarchy(large.model.hierarchy, around=4, steps=1).texts}
    assert names == {"1", "4", "12", "13", "14"}


def test_a_dollar_sign_is_not_mathematics():
    ax = reporting.plot_mastery(pd.DataFrame({r"$\frac$": [0.2]}, index=["$1 and $2"]))
    ax.figure.canvas.draw()
    assert ax.get_yticklabels()[0].get_text() == r"\$1 and \$2"


def test_plots_of_groups_fairness_and_validation(small):
    answers, half = small.responses.to_frame(), np.arange(600) % 2
    answers.loc[half == 1, "i0"] *= np.arange(300) % 2
    wrong = small.truth.model.qmatrix.to_frame()
    wrong.loc["i3", "b"] = 0
    fit = pc.fit(pc.LCDM(wrong), answers, "em")
    dots = reporting.plot_prevalence(fit, half).lines
    np.testing.assert_allclose(np.concatenate([own.get_xdata() for own in dots]), fit.prevalence(half)["estimate"])
    assert [text.get_text() for text in reporting.plot_dif(pc.evaluation.dif(fit, half)).texts] == ["favours 0"]
    found = pc.evaluation.validate_qmatrix(fit)
    assert [1, 3] in reporting.plot_validation(found).lines[1].get_xydata().tolist()
    assert [own.get_xdata()[0] for own in reporting.plot_validation(found, "i3").lines[1:]] == ["100", "110"]
