"""Learns an LCDM's default prior from the answers. Engines then hold it, so all of them fit one model.

A short pilot fit finds how alike the items are, and the centre toward which class proportions shrink. How far they
shrink, and how much a cohort borrows from the others, is what best predicts each student from all the rest.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from probcdm.marginal.protocols import Marginaliser, Roster, Tables
from probcdm.models.lcdm.items import ease
from probcdm.models.lcdm.problem import BoundDesign
from probcdm.program.sites import Values
from probcdm.progress import Bar

ROUNDS, STEPS = (4, 12), 6  # of the pilot: the items' prior is renewed after each round of EM steps
LABORIOUS_STEPS = 3  # in each round, where an E-step is slow
RESUMED_STEPS = 2  # of its one round, from an earlier fit
SETTLED = 0.01  # the share of answers that a round moves to another group
ENOUGH = 2000  # answers for each item; the pilot takes no more students than give that
SHIFTS = 10  # distinct levels of cohorts, on each side of the whole's
LOG_SIZE = (4.0, 2.0)  # the mean and standard deviation of the log-normal prior on the centre's worth in students


def learn(problem: BoundDesign, bar: Bar) -> Values:
    """What :meth:`BoundDesign.hold` takes."""
    centre, roster = problem.structure.simpler(), problem.marginaliser.roster
    structure, borrows = centre or problem.structure, problem.structure.borrows and roster.n_cohorts > 1
    if not (centre or borrows or any(part.learns for part in problem.item_parts)):
        return {}
    pilot, values = problem.marginaliser, problem.starts(1)
    if roster.n_cohorts == 1 or centre or borrows:
        pilot = pilot.on(_thinned(_together(roster)))
    if centre:
        values |= centre.start
    elif borrows:
        values |= {name: values[name][:, 0] for name in structure.priors}

    def tables(values: Values) -> Tables:
        population = structure.log_table(values)
        return Tables(problem.log_answers(values), population if pilot.roster.n_cohorts > 1 else population[:, None])

    eases = ease.plausible(problem.marginaliser.roster, problem.model.qmatrix)
    learnt: Values = {}
    before: Tensor | float = 0.0
    last = False
    (fewest, most), steps = ROUNDS, LABORIOUS_STEPS if pilot.laborious else STEPS
    if problem.resumed:
        fewest, most, steps = 1, 1, RESUMED_STEPS
    for step in range(most * steps + 1):
        answers, students = pilot.expect(tables(values), float32=True)[1]
        done, within = divmod(step, steps)
        if not within:
            moved, before = (answers - before).abs().sum() / 2, answers
            last = done == most or (done >= fewest and bool(moved <= SETTLED * answers.sum()))
        for part, own in zip(problem.item_parts, answers.split_with_sizes(problem.sizes, -1), strict=True):
            if part.learns and not within:
                learnt |= part.learn(own, eases, last)
            # From a cold start, the first step only takes the items to the centre of their prior.
            values |= part.maximise(values, 0 * own if part.learns and not (step or problem.resumed) else own, True)
        if step or problem.resumed:
            values |= structure.maximise(values, students.squeeze(1), True)
        if last:
            break
        bar.reach(step / (fewest * steps + step / 4))
    if not (centre or borrows or problem.listed):
        problem.start_at(values)
    if centre:
        learnt["class_concentration"] = _concentration(problem, pilot, tables(values))
    elif borrows:
        learnt["borrowed"] = _borrowed(problem.marginaliser, tables(values))
    return learnt


def _together(roster: Roster) -> Roster:
    return replace(roster, cohort=0 * roster.cohort, n_cohorts=1)


def _thinned(roster: Roster) -> Roster:
    every = int(np.median(np.bincount(roster.marks.indices, minlength=roster.marks.shape[1])) // ENOUGH)
    if every < 2:
        return roster
    rows = np.sort(np.random.default_rng(0).permutation(len(roster))[::every])
    return Roster(roster.marks[rows], roster.cohort[rows], roster.weight[rows], 1)


def _by_class(marginaliser: Marginaliser, tables: Tables, population: Tensor) -> Tensor:
    """(cohorts, classes) from numbers by pattern (1, cohorts, patterns)."""
    return marginaliser.merged(Tables(tables.answers, population.log())).population[0].exp()


def _ratios(marginaliser: Marginaliser, tables: Tables, cohort: np.ndarray, mixes: Tensor) -> Tensor:
    """(M + 1, students): each student's likelihood under other shares, over that under the tables' one cohort.

    The shares are ``mixes`` (M, cohorts, classes), and last the student's own weighted posterior.
    """
    shares, weight = marginaliser.merged(tables).population[0, 0].exp().clamp(min=1e-15), marginaliser.roster.weight
    found = mixes.new_empty(len(mixes) + 1, len(cohort))
    for students, counts in marginaliser.scores(tables):
        posterior = counts.population[:, 0]
        own = posterior * posterior.new_tensor(weight[students, None])
        found[:, students] = (torch.cat([mixes[:, cohort[students]], own[None]]) * (posterior / shares)).sum(-1)
    return found


def _best(log_scales: Tensor, held: Tensor, borrowed: Tensor, weight: np.ndarray, log_prior: Tensor | float) -> Tensor:
    """The scale at which students are best predicted by ``held + scale * borrowed``.

    Each is (2, students): the likelihood ratio times the number of students behind it, and that number.
    """
    w = held.new_tensor(weight)
    mixed = (held.addcmul(borrowed, scale).clamp(min=1e-300).log() for scale in log_scales.exp())
    return log_scales[(torch.stack([(logs[0] - logs[1]) @ w for logs in mixed]) + log_prior).argmax()].exp()


def _concentration(problem: BoundDesign, pilot: Marginaliser, tables: Tables) -> Tensor:
    """(cohorts, classes) of the Dirichlet, given tables whose population is the centre."""
    centre, roster = _by_class(pilot, tables, tables.population.exp()), pilot.roster
    students = _by_class(pilot, tables, pilot.expect(tables)[1].population)
    among_all, among_own = _ratios(pilot, tables, roster.cohort, students[None])
    others = torch.stack([among_all - among_own, students.sum() - students.new_tensor(roster.weight)]).relu()
    # Among thousands of classes, a student's chance neighbour says nothing, and no engine could average it away.
    least = max(math.log(2), 3 * math.log(centre.numel()) - 26 * math.log(2))
    sizes = torch.linspace(least, least + 12, 241, dtype=centre.dtype, device=centre.device)
    belief = -(((sizes - LOG_SIZE[0]) / LOG_SIZE[1]) ** 2) / 2
    prior = centre * _best(sizes, others, torch.ones_like(others), roster.weight, belief)
    return prior if len(problem.cohorts) == 1 else _with_cohorts(problem, tables, prior)


def _with_cohorts(problem: BoundDesign, tables: Tables, prior: Tensor) -> Tensor:
    """Each cohort's prior is a share of the whole's and of the other cohorts' students, moved to its own level.

    All of it, unmoved, is full pooling.
    """
    marginaliser, roster = problem.marginaliser, problem.marginaliser.roster
    classes = torch.as_tensor(problem.model.classes, device=problem.device)
    for _ in range(1 + int(np.clip(2 * np.log2(len(roster) / prior.numel()), 0, 12))):  # more where counts are firm
        each = Tables(tables.answers, tables.population.expand(-1, roster.n_cohorts, -1))
        students, counted = _by_class(marginaliser, tables, marginaliser.expect(each, True)[1].population), tables
        shares = (students.sum(0) + prior[0]) / (students.sum() + prior.sum())
        tables = Tables(tables.answers, (shares / classes.bincount())[None, None, classes].log())
    rest = students.sum(0) - students + prior
    everyone = marginaliser.on(_together(roster))
    level = classes.bincount(prior.new_tensor(problem.model.patterns.sum(axis=1))) / classes.bincount()
    whole = everyone.merged(counted).population.exp().expand(1, roster.n_cohorts, -1)
    shift = _shifts(_ratios(everyone, counted, roster.cohort, whole * level)[0], roster)[0]
    rest = rest.sum(1, keepdim=True) * (rest.log() + shift[:, None] * level).softmax(1)
    within, beyond, own = _ratios(everyone, counted, roster.cohort, torch.stack([students, rest]))
    held = torch.stack([within - own, students.sum(1)[roster.cohort] - students.new_tensor(roster.weight)]).relu()
    shares = torch.linspace(min(0, math.log(2 / rest.sum(1).min())), 0, 61, dtype=rest.dtype, device=rest.device)
    return rest * _best(shares, held, torch.stack([beyond, rest.sum(1)[roster.cohort]]), roster.weight, shares / 2)


def _shifts(level: Tensor, roster: Roster) -> tuple[Tensor, Tensor]:
    """Each cohort's log-odds of mastery above the whole's, shrunk as far as they seem alike; and their variance.

    ``level`` (students,) is the expected number of attributes mastered, and so the score of such a shift.
    """
    weight, cohort = level.new_tensor(roster.weight), torch.as_tensor(roster.cohort, device=level.device)
    own = weight * (level - level @ weight / weight.sum())
    score, share = cohort.bincount(own), cohort.bincount(weight) / weight.sum()
    within = own - weight * (score / cohort.bincount(weight).clamp(min=1e-12))[cohort]
    spread = own.square().mean()  # stands in for that within cohorts too small to show it
    noise = (within.square().sum() + 10 * spread) / (len(own) - len(score) + 10) * len(own) * share
    information = (own.square() / weight.clamp(min=1e-12)).sum() * share + 1e-12
    excess = (score.square() / information).sum() - (noise * (1 - share) / information).sum()
    variance = (excess / (information * (1 - share)).sum().clamp(min=1e-12)).clamp(min=0)
    return variance * information * score / (noise + variance * information.square() + 1e-12), variance


def _borrowed(marginaliser: Marginaliser, tables: Tables) -> Tensor:
    """(cohorts, ...) all the students, moved to each cohort's level, and worth more the more alike cohorts are."""
    roster, everyone = marginaliser.roster, marginaliser.on(_together(marginaliser.roster))
    weight = tables.answers.new_tensor(roster.weight)
    mastery = everyone.posterior(tables, weight.new_ones(1)).attributes()[:, 0]
    level = mastery.sum(1) - mastery.sum(1) @ weight / weight.sum()
    shift, prevalence = _shifts(level, roster)[0], weight @ mastery / weight.sum()
    left = mastery - shift[roster.cohort, None] * ((weight * level) @ mastery / weight.sum())
    variances = torch.stack([_shifts(own, roster)[1] for own in left.T])
    others = weight.new_tensor(roster.weight.sum() - np.bincount(roster.cohort, roster.weight))
    worth = others.minimum(1 / (variances * prevalence * (1 - prevalence)).mean())
    unit = (shift.abs().max() / SHIFTS).clamp(min=1e-9)
    steps, nearest = (shift / unit).round().unique(return_inverse=True)  # each takes an E-step
    moved = (weight.log() + unit * steps[:, None] * level).softmax(1)
    students = torch.cat([everyone.expect(tables, True, one[None])[1].population[0] for one in moved])[nearest]
    return students * worth.view(-1, *[1] * (students.ndim - 1))
