"""Every feature as named pieces of work, on inputs that are simulated for a number of students."""

import dataclasses
import io
from functools import partial

import numpy as np
import pandas as pd
from matplotlib import pyplot
from measure import Command, practice, simulated

import probcdm as pc
from probcdm import evaluation as ev
from probcdm.inference import NUTS, PSOEM, Gibbs

CHAIN = [("a0", "a1"), ("a1", "a2"), ("a1", "a3")]
STATISTICS = "model_fit item_fit item_pairs person_fit reliability discrimination rule_tests validate_qmatrix"


def afresh(fit, results):
    """Each result, asked of a fit with nothing cached."""
    kind, arguments = fit.__reduce__()
    return ((name, lambda result=result: result(kind(*arguments))) for name, result in results.items())


def of_any_fit(fit, folder):
    path, pairs = folder / "fit.nc", fit.model.to_long(fit.data)
    yield from afresh(
        fit,
        {
            "mastery": lambda f: f.mastery(),
            "new students": lambda f: f.mastery(dataclasses.replace(f.data.as_declared())),
            "predict": lambda f: f.predict(pairs),
            "summary": lambda f: f.summary(),
            "item_parameters": lambda f: f.item_parameters(),
            "recommend": lambda f: f.recommend(),
            "save and load": lambda f: (f.save(path), pc.load(path)),
            "simulate": pc.simulate,
            "report": lambda f: pc.reporting.report(f, folder / "report.html", overwrite=True),
        },
    )


def fitted(model, data, folder, **design):
    """The default fit, and what any fit gives. Returns the fit."""
    fits = []
    yield "default fit", lambda: fits.append(pc.fit(model, data, **design))
    fit = fits[-1]
    yield "warm refit", partial(pc.fit, model, data, start=fit, **design)
    yield from of_any_fit(fit, folder)
    return fit


def engines(students, seed, folder):
    data, q = simulated(students, 28, 4, seed)
    fit = partial(pc.fit, data=data)
    for rule in ("lcdm", "dina", "dino", "acdm", "crum", "rrum"):
        yield f"em, rule {rule}", partial(fit, pc.LCDM(q, rule), engine="em")
    for structure in ("independent", "loglinear", "higher-order", "network"):
        model = pc.LCDM(q, structure=structure, hierarchy=CHAIN if structure == "network" else None)
        yield f"em, structure {structure}", partial(fit, model, engine="em")
    others = {name: name for name in ("pso-em", "map", "quasi-newton", "svi")} | {
        "published, 10 moves": PSOEM.published(iterations=10, variance=0),
        "gibbs, 200 sweeps": Gibbs(sweeps=200, max_sweeps=200),
        "nuts, 4 x 30 draws": NUTS(4, 30, max_draws=30, warmup=30),
    }
    for name, engine in others.items():
        yield name, partial(fit, pc.LCDM(q), engine=engine)


def _plot(name, fit):
    ax = getattr(pc.reporting, f"plot_{name}")(fit, *fit.data.students[: name == "student"])
    ax.figure.savefig(io.BytesIO())
    pyplot.close(ax.figure)


def lcdm(students, seed, folder):
    data, q = simulated(students, 28, 4, seed)
    fit = yield from fitted(pc.LCDM(q), data, folder)
    results = {name: getattr(ev, name) for name in STATISTICS.split()} | {
        "profiles": lambda f: f.profiles(),
        "next_item": lambda f: f.next_item(repeat=True),
        "to_arviz": lambda f: f.to_arviz(draws=100),
        "predictive_check": lambda f: ev.predictive_check(f, 20),
        "dif": lambda f: ev.dif(f, np.arange(students) % 2),
        "adaptive tests, of a tenth": lambda f: pc.AdaptiveTest(f, 10).simulate(data.take(np.arange(students // 10))),
        "assemble": lambda f: pc.assemble(f, 10),
    }
    plots = ("mastery", "classes", "items", "student", "calibration")
    yield from afresh(fit, results | {f"plot_{name}": partial(_plot, name) for name in plots})
    yield "learn_hierarchy", partial(ev.learn_hierarchy, data, q)
    yield "cross_validate", partial(ev.cross_validate, fit.model, data, jobs=1)
    mastery, pairs = fit.mastery(), data.to_long()
    yield "auc, which sorts", partial(ev.auc, pairs["score"], fit.predict(pairs))
    yield "doa", partial(ev.doa, mastery, data, q)
    yield "spearman", partial(ev.spearman, mastery, CHAIN)
    yield "passing_ratio", partial(ev.passing_ratio, mastery, CHAIN)
    yield "hierarchy_check", partial(ev.hierarchy_check, data, q, CHAIN)


def population(students, seed, folder):
    (data, q), random = simulated(students, 28, 4, seed), np.random.default_rng(seed)
    sample = {"weights": random.uniform(0.5, 2, students), "clusters": np.arange(students) // 25}
    survey = partial(pc.fit, pc.LCDM(q), data, covariates={"x": random.normal(size=students)}, **sample)
    yield "fit", survey
    tables = ("prevalence", "correlations", "effects", "plausible_values")
    results = {name: lambda f, name=name: getattr(f, name)() for name in tables}
    yield from afresh(survey(), results | {"group_differences": lambda f: f.group_differences(np.arange(students) % 5)})


def _marked(students, seed):
    """Each item is worth three marks, for a simulated answer and two noisy copies of it."""
    data, q = simulated(students, 20, 4, seed)
    noise = np.random.default_rng(seed).random((2, *data.shape)) < 0.2
    return data.to_frame() + (noise != data.to_frame().to_numpy()).sum(axis=0), q.to_frame().assign(marks=3)


def marks(students, seed, folder):
    answers, q = _marked(students, seed)
    yield from fitted(pc.LCDM(q), pc.read_qmatrix(q).read(answers), folder)
    single = q.drop(columns="marks").iloc[:12]
    needs_two = single[single.sum(axis=1) > 1]
    first = needs_two * (needs_two.cumsum(axis=1) == 1)
    coded = pc.read_qmatrix(pd.concat([single.assign(option="A"), first.assign(option="B")]))
    wrong = np.random.default_rng(seed).choice([*"BCD"], (students, 12))
    chosen = coded.read(pd.DataFrame(np.where(answers.iloc[:, :12] > 1, "A", wrong), columns=single.index))
    yield "options", partial(pc.fit, pc.LCDM(coded), chosen)
    levels = pc.read_qmatrix(q.drop(columns="marks").mul(1 + np.arange(20) // 4 % 2, axis=0), levels="observed")
    yield "levels", partial(pc.fit, pc.LCDM(levels), pc.simulate(pc.LCDM(levels), students, seed).responses)


def _sittings(students, seed):
    """The same test three times, with its answers dealt to the students anew."""
    (data, q), random = simulated(students, 20, 3, seed), np.random.default_rng(seed)
    each = [data.to_frame().set_axis(random.permutation(students)).assign(time=t) for t in range(3)]
    return pd.concat(each).rename_axis("student").reset_index(), q


def transition(students, seed, folder):
    table, q = _sittings(students, seed)
    fit = yield from fitted(pc.Transition(q), pc.read_responses(table, occasion="time"), folder)
    yield from afresh(fit, {"growth": lambda f: f.growth(), "item_drift": ev.item_drift})


def _log(students, seed):
    return practice(seed, students, attributes=30, items=300, length=40)


def tracing(students, seed, folder):
    log, q, edges = _log(students, seed)
    fit = yield from fitted(pc.Tracing(q, edges), data := q.read(log), folder)
    yield from afresh(fit, {name: lambda f, name=name: getattr(f, name)() for name in ("forecast", "trajectory")})
    yield "classic", partial(pc.fit, pc.Tracing.classic(q), data)


def network(students, seed, folder):
    log, q, edges = _log(students, seed)
    yield from fitted(pc.LCDM(q, structure="network", hierarchy=edges), q.read(log), folder)


def hiercdf(students, seed, folder):
    log, q, edges = _log(students, seed)
    yield from fitted(pc.HierCDF(q, edges), data := q.read(log), folder)
    for interaction in ("mirt", "mf", "ncd"):
        yield interaction, partial(pc.fit, pc.HierCDF(q, edges, interaction), data)
    yield "not pooled", partial(pc.fit, pc.HierCDF(q, edges, pooling=False), data)
    yield "2PL", partial(pc.fit, pc.Baseline(q), data)


def commands(students, seed, folder):
    (data, q), (log, bank, edges) = simulated(students, 28, 4, seed), _log(students, seed)
    pd.DataFrame(edges, columns=["parent", "child"]).to_csv(folder / "edges.csv", index=False)
    (marked, worth), (sittings, repeated) = _marked(students, seed), _sittings(students, seed)
    graph = "--hierarchy edges.csv"
    inputs = {
        "LCDM": (data.to_frame().reset_index(), q.to_frame(), "--population"),
        "marks": (marked.reset_index(), worth, ""),
        "transition": (sittings, repeated.to_frame(), "--occasion time"),
        "tracing": (log, bank.to_frame(), f"{graph} --model tracing"),
        "network": (log, bank.to_frame(), f"{graph} --structure network"),
        "HierCDF": (log, bank.to_frame(), f"{graph} --model hiercdf"),
    }
    yield "--help", Command("--help", folder)
    for name, (answers, needs, options) in inputs.items():
        answers.to_csv(folder / "answers.csv", index=False)
        needs.to_csv(folder / "q.csv")
        if name == "LCDM":
            yield "check", Command("check answers.csv --qmatrix q.csv", folder)
        yield f"fit, {name}", Command(f"fit answers.csv --qmatrix q.csv {options} --out fitted --overwrite", folder)
        occasion = options * (name == "transition")
        yield f"score, {name}", Command(f"score fitted answers.csv {occasion} --out scored --overwrite", folder)


SUITES = [engines, lcdm, population, marks, transition, tracing, network, hiercdf, commands]
