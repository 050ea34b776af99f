"""Every public method, statistic and plot, on every model and marginaliser: it works, or raises a DataError."""

import dataclasses
import inspect
from functools import partial

import matplotlib
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from conftest import mostly_slow
from matplotlib import pyplot

import probcdm as pc
from probcdm import evaluation, reporting
from probcdm.inference import EM, MAP, SVI, Gibbs, QuasiNewton
from probcdm.models import ExpertNetwork, Network, Rule
from probcdm.runtime import isolated

matplotlib.use("Agg")
pytestmark = pytest.mark.filterwarnings("ignore::probcdm.ConvergenceWarning")

STUDENTS = 240
EDGES = [("s0", "s1"), ("s0", "s2"), ("s1", "s2")]
ROUGH = EM(tolerance=0.1)
SHORT = Gibbs(draws=20, warmup=10, sweeps=20, max_sweeps=20)


def qmatrix(n_attributes=3, repeats=3):
    """Some items for each attribute, and one that needs the first two."""
    rows = np.vstack([np.tile(np.eye(n_attributes, dtype=int), (repeats, 1)), np.arange(n_attributes) < 2])
    return pd.DataFrame(rows, [f"i{j}" for j in range(len(rows))], [f"s{k}" for k in range(n_attributes)])


Q = qmatrix()


def answers_to(q):
    """A table of scores, or of options."""
    q, random = pc.read_qmatrix(q).by_item, np.random.default_rng(0)
    mastered = random.normal(size=(STUDENTS, 1)) + random.normal(size=(STUDENTS, q.shape[1])) > 0
    chance = 0.15 + 0.7 * (mastered @ q.matrix.T.astype(int) / q.matrix.sum(axis=1)) ** 2
    right = random.random(chance.shape) < chance
    if q.parts:
        return pd.DataFrame(np.where(right, "A", random.choice([*"BCD"], right.shape)), columns=q.items)
    return pd.DataFrame(1 * right if q.most is None else random.binomial(q.most.astype(int), chance), columns=q.items)


def fitted(model, engine=ROUGH, **design):
    return pc.fit(model, answers_to(model.qmatrix), engine, **design)


class Proportional(Rule):
    def priors(self, groups):
        ones = groups.tensor(np.ones(groups.n_items))
        return {"floor": dist.Beta(2 * ones, 6.0), "gain": dist.Beta(6 * ones, 2.0)}

    def probability(self, values, groups):
        floor = values["floor"][groups.item]
        return floor + (1 - floor) * values["gain"][groups.item] * groups.share


def extension(values):
    centre = pyro.sample("centre", dist.Normal(values["class_probabilities"].new_tensor(0.3), 0.1))
    pyro.factor("pull", -10 * (values["class_probabilities"][0] - centre) ** 2)


def exported(items=True):
    network = fitted(pc.LCDM(Q, structure=Network(nodes=3), hierarchy=EDGES)).to_pgmpy()
    for item in () if items else Q.index:
        network.remove_node(item)
    return network


def known():
    return pc.LCDM(Q, structure=ExpertNetwork(exported(), fixed=True))


def sparse_log():
    """Each student answers 3 of 37 items, so no pair of items has 20 students."""
    q = qmatrix(3, 12)
    log = answers_to(q).stack().rename_axis(["student", "item"]).rename("score").reset_index()
    return pc.fit(pc.LCDM(q), log.groupby("student").sample(3, random_state=0), ROUGH)


def sittings(q, occasions=(1, 2, 3)):
    """The same answers at each occasion, but given by other students; a third miss the last."""
    table = answers_to(q).rename_axis("student")
    each = [table.set_axis(np.roll(table.index, t)).rename_axis("student").assign(time=t) for t in occasions]
    return pc.read_qmatrix(q).read(pd.concat(each).iloc[: -STUDENTS // 3].reset_index(), occasion="time")


MARKED = Q.assign(marks=[3, 1, 2] + [1] * 6 + [2])
CODED = pd.concat([Q.assign(option="A"), Q.iloc[-1:].assign(s0=0, option="B")])
LEVELLED = pc.read_qmatrix(Q.assign(s0=[1, 0, 0, 2, 0, 0, 2, 0, 0, 1]), levels="observed")
ANCHORS = pd.DataFrame({"item": "i0", "term": ["0", "1"], "estimate": [0.15, 0.85]})
HALVES = np.arange(STUDENTS) % 2
MERGED = pd.DataFrame([[1, 0, 0]] * 3 + [[1, 1, 0]] * 4 + [[0, 0, 1]] * 3, Q.index, Q.columns)
FITS = {
    "groups and weights": lambda: fitted(pc.LCDM(Q), groups=HALVES, weights=1 + np.arange(STUDENTS) % 3),
    "survey": lambda: fitted(pc.LCDM(Q), covariates={"x": np.arange(STUDENTS)}, clusters=np.arange(STUDENTS) % 9),
    "merged classes": lambda: fitted(pc.LCDM(MERGED, "dina")),
    "hierarchy": lambda: fitted(pc.LCDM(Q, hierarchy=EDGES)),
    "many draws": lambda: fitted(pc.LCDM(Q), SHORT),
    "anchors": lambda: fitted(pc.LCDM(Q, anchors=ANCHORS)),
    "custom rule": lambda: fitted(pc.LCDM(Q, Proportional())),
    "extended": lambda: fitted(pc.LCDM(Q).extended(extension), QuasiNewton()),
    "sparse log": sparse_log,
    "listed network": lambda: fitted(pc.LCDM(Q, "lcdm", Network(nodes=3), EDGES)),
    "eliminated network": lambda: fitted(
        pc.LCDM(Q, "lcdm", Network(nodes=3, eliminate=True), EDGES), None, groups=HALVES
    ),
    "network of 10": lambda: fitted(pc.LCDM(qmatrix(10, 2), structure="network", hierarchy=EDGES), None),
    "network of 17": lambda: fitted(pc.LCDM(qmatrix(17, 2), structure="network", hierarchy=EDGES), None),
    "pgmpy prior": lambda: fitted(pc.LCDM(Q, structure=exported(items=False)), groups=HALVES),
    "pgmpy tables": lambda: fitted(pc.LCDM(Q, structure=ExpertNetwork(exported(False), fixed=True, eliminate=True))),
    "no parameters": lambda: fitted(known(), groups=HALVES),
    "one student": lambda: pc.fit(known(), pd.DataFrame(1, [0], Q.index)),
    "no answers": lambda: pc.fit(known(), pd.DataFrame(np.nan, range(3), Q.index)),
    "no data": lambda: pc.fit(known()),
    "transition": lambda: pc.fit(pc.Transition(Q, hierarchy=EDGES), sittings(Q), SHORT, groups=HALVES),
    "transition by likelihood": lambda: pc.fit(pc.Transition(Q, "dina"), sittings(Q, (1, 2)), ROUGH, prior=False),
    "tracing": lambda: fitted(pc.Tracing(Q, EDGES), None, weights=1 + np.arange(STUDENTS) % 3),
    "classic tracing by likelihood": lambda: fitted(pc.Tracing.classic(Q), None, prior=False),
    "marks": lambda: fitted(pc.LCDM(MARKED, hierarchy=EDGES), groups=HALVES),
    "marks in an eliminated network": lambda: fitted(
        pc.LCDM(MARKED, "lcdm", Network(nodes=3, eliminate=True), EDGES), None
    ),
    "marks in HierCDF": lambda: fitted(pc.HierCDF(MARKED, EDGES), SVI(max_rounds=2)),
    "marks traced": lambda: fitted(pc.Tracing.classic(MARKED), None),
    "marks over occasions": lambda: pc.fit(pc.Transition(MARKED, hierarchy=EDGES), sittings(MARKED, (1, 2)), SHORT),
    "options": lambda: fitted(pc.LCDM(CODED), SHORT),
    "levels": lambda: fitted(pc.LCDM(LEVELLED, hierarchy=[("s0 at level 2", "s1")])),
    "pooled HierCDF": lambda: fitted(pc.HierCDF(Q, EDGES, pooling=True), SVI(max_rounds=2)),
    "HierCDF": lambda: fitted(pc.HierCDF(Q, EDGES, pooling=False), MAP(max_steps=2)),
    "IRT": lambda: fitted(pc.Baseline(Q), SVI(max_rounds=2)),
    "NeuralCD": lambda: fitted(pc.Baseline(Q, "ncd"), SVI(max_rounds=2)),
}


# The calls that each fit refuses. A name without brackets stands for all its calls.
OF_PATTERNS = "dif discrimination edge_evidence hierarchy_test item_fit item_pairs likelihood_ratio_test model_fit "
OF_PATTERNS += "person_fit reliability rule_tests srmsr validate_qmatrix plot_validation "
OF_PAIRS = "item_pairs model_fit srmsr "
OF_COEFFICIENTS = "attribute_parameters edge_strengths "
OF_ESTIMATES = OF_COEFFICIENTS + "dif plot_convergence to_arviz "
OF_ANSWERS = OF_PATTERNS + "compare(test) diagnosis_scores log_likelihoods plot_calibration prediction_scores() "
OF_ANSWERS += "predictive_check replicate require_answers "
OF_POPULATION = "correlations group_differences plot_prevalence prevalence "
OF_READINESS = "ready recommend report student_table "
OF_MASTERY = (
    "diagnosis_scores doa held_back level_probabilities mastery passing_ratio plot_classes plot_hierarchy plot_mastery "
)
OF_MASTERY += "mean_mastery plot_student scorer spearman write_mastery "
REFUSED = {
    "many draws": "item_parameters(bootstrap)",
    "survey": "item_parameters(bootstrap)",
    "sparse log": OF_PAIRS,
    "network of 17": OF_PATTERNS
    + "class_probabilities correlations indistinguishable item_probabilities listed pattern_probabilities",
    "pgmpy prior": OF_COEFFICIENTS,
    "pgmpy tables": OF_COEFFICIENTS + "dif",
    "no parameters": OF_ESTIMATES,
    "one student": OF_ESTIMATES + OF_PAIRS + "group_differences plot_calibration()",
    "no answers": OF_ESTIMATES + OF_ANSWERS + OF_POPULATION + "category_probabilities() held_out() predict() report()",
    "no data": OF_ESTIMATES + OF_ANSWERS + OF_POPULATION + "plausible_values",
    "transition": OF_PATTERNS + "diagnosis_scores",
    "transition by likelihood": OF_PATTERNS + "diagnosis_scores group_differences",
    "tracing": OF_PATTERNS + "diagnosis_scores held_out(new) prediction_scores(new)",
    "classic tracing by likelihood": OF_PATTERNS + "diagnosis_scores held_out(new) prediction_scores(new) rates",
    "marks in HierCDF": OF_PATTERNS + "level_probabilities",
    "marks traced": OF_PATTERNS + "diagnosis_scores held_out(new) prediction_scores(new)",
    "marks over occasions": OF_PATTERNS + "diagnosis_scores group_differences item_drift",
    "options": "item_parameters(bootstrap) likelihood_ratio_test plot_validation validate_qmatrix",
    "levels": "plot_validation validate_qmatrix",
    "pooled HierCDF": OF_PATTERNS + "level_probabilities",
    "HierCDF": OF_PATTERNS + "level_probabilities mastery_interval mastery_sd log_likelihoods",
    "IRT": OF_PATTERNS + OF_READINESS + OF_MASTERY,
    "NeuralCD": OF_PATTERNS + OF_READINESS,
}
ONLY = {pc.Transition: ["item_drift", "plot_growth"], pc.Tracing: ["plot_learning", "plot_trajectory"]}
ONLY[pc.LCDM] = ["plot_prevalence"]
# Where NaN is the documented answer. So it is in any row whose note says why.
UNDEFINED = {
    "one student": {  # who got everything right, so that nothing varies
        "diagnosis_scores": {"doa", "spearman"},
        "item_fit": {"statistic", "p_value", "p_holm"},
        "prediction_scores": {"auc"},
        "validate_qmatrix": {f"{row:03b}" for row in range(1, 8)},
    },
    **{case: {"item_parameters": {"se"}} for case in ("pooled HierCDF", "HierCDF", "IRT", "NeuralCD")},
    **{case: {"item_parameters": {"se"}} for case in ("tracing", "classic tracing by likelihood")},
    **{case: {"item_parameters": {"se"}} for case in ("marks in HierCDF", "marks traced")},
    "options": {"distractors": {"z", "p_holm"}},
}
ALWAYS = {"overwrite": True, "jobs": 1, "folds": 2, "bootstrap": 2, "draws": 4, "n": 2, "hierarchy": EDGES}
OPTIONS = ("new", "test", "predictive")  # each is tried in a further call


def fuller(fit):
    """A fit that contains this one, with the same network if it has one: its first item needs two attributes."""
    if not isinstance(fit.model, pc.LCDM) or not fit.model.listable or not fit.data.n_answers:
        return fit
    model, q = fit.model, fit.model.qmatrix.to_frame()
    q.iloc[0, q.columns.get_loc("s1")] = 1
    q = pc.read_qmatrix(q, levels="observed")
    network = {"structure": model.structure, "hierarchy": EDGES} if isinstance(model.structure, Network) else {}
    return pc.fit(pc.LCDM(q, **network), fit.data, EM(tolerance=1))


def arguments(fit, folder):
    """What makes each argument, by its name."""
    q = fit.model.qmatrix.by_item
    others = sittings(q, (1, 2)) if isinstance(fit.model, pc.Transition) else q.read(answers_to(q))
    own = fit.data if fit.data.n_answers else others
    new, test = others.take(np.arange(30)), own.take(np.arange(min(30, len(own))))
    plain = {"fit": fit, "restricted": fit, "fits": [fit], "model": fit.model, "q": q, "data": others, "new": new}
    plain |= {
        "responses": others,
        "test": test,
        "pairs": test,
        "student": 0,
        "students": 3,
        "purpose": "this",
        "outcomes": fit.model.triples(new)[2].clip(0, 1),
    }
    plain |= {"path": folder / "file", "predictive": True, "draws": fit.estimate.draws, "problem": fit.problem}
    return {name: partial(plain.get, name) for name in plain} | {
        "full": lambda: fuller(fit),
        "mastery": lambda: fit.mastery(others),
        "probabilities": lambda: fit.predict(new, new).clip(0, 1),
        "table": fit.item_parameters,
        "validation": lambda: evaluation.validate_qmatrix(fit),
    }


def calls(fit, folder):
    """Each call by its name, such as "mastery()", "mastery(new)" or "aic"."""
    makers = arguments(fit, folder)
    special = {
        "cross_validate": {"engine": QuasiNewton(max_steps=2) if fit.classifies else MAP(max_steps=2)},
        "dif": {"groups": HALVES[: len(fit.data)]},
        "group_differences": {"by": HALVES[: len(fit.data)]} if isinstance(fit.model, pc.LCDM) else {},
        "prediction_scores": {"baselines": False},  # cross_validate fits them
        "item_parameters": {"bootstrap": 0} if isinstance(fit.model, pc.LCDM) else {},
        "learn_hierarchy": {"data": answers_to(Q).iloc[:, [0, 3]], "q": Q.iloc[[0, 3], :1]},  # it takes no fit
    }

    def call(function, names, settings):
        return function(**settings | {name: makers[name]() for name in names if name not in settings})

    public = [(type(fit), name) for name in dir(type(fit)) if not name.startswith("_")]
    for owner, name in public + [(module, name) for module in (evaluation, reporting) for name in module.__all__]:
        function = getattr(owner, name)
        if inspect.isclass(function) or name in ("plot_dif", "class_reports"):  # takes no fit; repeats report
            continue
        if not inspect.isfunction(function):
            yield name, partial(getattr, fit, name)
            continue
        function = getattr(fit, name) if owner is type(fit) else function
        taken = {k: p.default for k, p in inspect.signature(function).parameters.items() if p.kind != p.VAR_KEYWORD}
        needed = [k for k, default in taken.items() if default is inspect.Parameter.empty or k == "path"]
        settings = {k: x for k, x in ALWAYS.items() if k in taken and not (k in needed and k in makers)}
        settings |= special.get(name, {})
        yield f"{name}()", partial(call, function, needed, settings)
        for option in (k for k in OPTIONS if k in taken and k not in needed and not isinstance(taken[k], float)):
            yield f"{name}({option})", partial(call, function, [*needed, option], settings)
    if isinstance(fit.model, pc.LCDM):
        yield "item_parameters(bootstrap)", partial(fit.item_parameters, bootstrap=2, jobs=1)
    yield "simulate", lambda: pc.simulate(fit, 20).responses.to_frame()


def numbers(result):
    """The arrays of floats in a result, each with the name of its column or field."""
    if dataclasses.is_dataclass(result):
        result = vars(result)
    if isinstance(result, pd.DataFrame) and {"note", "se"} <= set(result):
        noted = result.columns.intersection(["se", "low", "high", "p_value"])
        result = result.assign(**{name: result[name].where(result["note"] == "", 0) for name in noted})
    if isinstance(result, pd.DataFrame | dict):
        return [(inner or name, x) for name, own in result.items() for inner, x in numbers(own)]
    if isinstance(result, list | tuple) or inspect.isgenerator(result):
        return [found for own in result for found in numbers(own)]
    if isinstance(result, float | np.ndarray | pd.Series | torch.Tensor) and np.asarray(result).dtype.kind == "f":
        return [("", np.asarray(result))]
    return []


QUICK = ["survey", "eliminated network", "no parameters", "one student", "no answers", "no data"]
QUICK += ["transition", "tracing", "marks", "HierCDF"]


@pytest.mark.parametrize("case", mostly_slow(FITS, *QUICK))
def test_every_call_works_or_is_refused(case, tmp_path):
    fit, refused, undefined = FITS[case](), set(), {}
    every = dict(calls(fit, tmp_path))
    for name, call in every.items():
        try:
            with isolated(0, fit.device):  # some draw by torch's generator
                found = numbers(call())
        except pc.DataError:
            refused.add(name)
        else:
            if columns := {column for column, x in found if not np.isfinite(x).all()}:
                undefined.setdefault(name.partition("(")[0], set()).update(columns)
        pyplot.close("all")
    expected = REFUSED.get(case, "").split()
    expected += ["distractors"] * (case != "options")
    expected += ["effects"] * (isinstance(fit.model, pc.LCDM) and case != "survey")
    expected += [name for kind, names in ONLY.items() if not isinstance(fit.model, kind) for name in names]
    assert set(expected) <= {*every, *(name.partition("(")[0] for name in every)}
    expected = {name for name in every if name in expected or name.partition("(")[0] in expected}
    if not len(fit.data):  # it scores only the students that it is given
        expected |= {name for name in every if name.endswith("()") and name.replace("()", "(new)") in every}
    assert refused == expected
    assert undefined == UNDEFINED.get(case, {})
