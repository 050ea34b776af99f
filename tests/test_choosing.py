"""The default model follows from the data's shape, and says why."""

import json

import numpy as np
import pandas as pd
import pytest

import probcdm as pc
from probcdm.cli import main


def bank(attributes, needs):
    random, q = np.random.default_rng(0), np.tile(np.eye(attributes, dtype=int), (3, 1))
    for row in q[attributes:]:
        row[random.choice(attributes, needs - 1, replace=False)] = 1
    q = pd.DataFrame(q).add_prefix("a").rename(index="i{}".format).rename_axis("item")
    known = random.normal(size=(60, 1)) + random.normal(size=(60, attributes)) > 0
    answers = random.random((60, len(q))) < 0.2 + 0.6 * known @ q.T.to_numpy() / q.sum(axis=1).to_numpy()
    return q, pd.DataFrame(answers.astype(int), columns=q.index).rename(index="s{}".format).rename_axis("student")


def chain(n):
    return [(f"a{k}", f"a{k + 1}") for k in range(n - 1)]


@pytest.mark.parametrize(
    ("attributes", "needs", "hierarchy", "chosen"),
    [
        (4, 2, None, "structure=saturated"),
        (40, 2, chain(40), "structure=saturated, 39 edges"),
        (40, 1, chain(5), "structure=network, 4 edges"),
        (100, 3, None, "HierCDF"),
        (10, 10, None, "rule=lcdm+dina"),
    ],
)
def test_the_choice(attributes, needs, hierarchy, chosen):
    assert chosen in repr(pc.default_model(*bank(attributes, needs), hierarchy))


@pytest.mark.parametrize(("attributes", "needs", "why"), [(20, 1, "too many mastery patterns"), (60, 4, "too tangled")])
def test_the_command_line_fits_what_cannot_be_listed(attributes, needs, why, tmp_path, capsys):
    for name, table in zip(("q", "answers"), bank(attributes, needs), strict=True):
        table.to_csv(tmp_path / f"{name}.csv")
    files = [str(tmp_path / "answers.csv"), "--qmatrix", str(tmp_path / "q.csv")]
    assert main(["fit", *files, "--out", str(tmp_path / "out"), "--no-report"]) == 0
    assert why in capsys.readouterr().out
    assert why in " ".join(json.loads((tmp_path / "out" / "summary.json").read_text())["notes"])
    assert why in pc.load(tmp_path / "out" / "fit.nc").summary()
    assert main(["fit", *files, "--out", str(tmp_path / "other"), "--model", "lcdm"]) == 1


def one_pass(learning):
    """Each of 150 students answers 60 items once, in an order of their own."""
    random, q = np.random.default_rng(0), pd.DataFrame(np.eye(3, dtype=int).repeat(20, 0)).rename_axis("item")
    item = random.permuted(np.tile(np.arange(60), (150, 1)), axis=1)
    learnt_at = random.uniform(-20, 70, (150, 3)) if learning else random.choice([-1, 99], (150, 3))
    known = np.take_along_axis(learnt_at, item // 20, 1) < np.arange(60)
    score = (random.random(item.shape) < 0.2 + 0.65 * known).astype(int)
    log = pd.DataFrame({"student": np.arange(150).repeat(60), "item": item.ravel(), "score": score.ravel()})
    return q.add_prefix("a"), log.assign(order=range(len(log)))


def test_an_order_that_predicts_chooses_tracing_but_rows_alone_never_do():
    q, log = one_pass(learning=True)
    assert "better in their order" in pc.default_model(q, log).reason
    assert isinstance(pc.default_model(q, log.drop(columns="order")), pc.LCDM)
    assert isinstance(pc.default_model(q, pc.read_responses(log, repeats="first")), pc.LCDM)
    assert isinstance(pc.default_model(*one_pass(learning=False)), pc.LCDM)


@pytest.mark.parametrize(("again", "kind"), [(400, pc.LCDM), (500, pc.Tracing)])
def test_over_a_twentieth_of_repeats_chooses_tracing(again, kind):
    q, log = one_pass(learning=False)
    assert isinstance(pc.default_model(q, pd.concat([log, log[:again].assign(score=1)]).drop(columns="order")), kind)
