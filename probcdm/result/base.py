"""What every fitted model offers."""

from __future__ import annotations

import html
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from probcdm.data import Responses
from probcdm.data.coding import scores_of
from probcdm.data.labels import listed, positions
from probcdm.data.new_answers import read_like
from probcdm.data.origin import FEWEST, Origin, telling
from probcdm.data.steps import Steps
from probcdm.errors import DataError, DataWarning
from probcdm.inference import Estimate
from probcdm.models import Model
from probcdm.models.base import BoundModel
from probcdm.program.sites import Values, n_draws
from probcdm.result.consistency import consistency
from probcdm.result.curriculum import Curriculum, worked_together
from probcdm.result.guidance import weakest_prerequisites
from probcdm.result.io import arviz, storage
from probcdm.result.laplace import Laplace
from probcdm.result.live.protocols import Beliefs
from probcdm.result.live.scorer import Scorer
from probcdm.result.notes import on_answers
from probcdm.result.pairs import by_category, expected, judged, located
from probcdm.runtime import cached
from probcdm.settings import FLAG


def weighted_mean(table: pd.DataFrame, data: Responses) -> pd.Series:
    """Of a table with a row for each of these students."""
    return table.mean() if data.weights is None else data.weights @ table / data.weights.sum()


class Summary(str):
    """Text that shows as it prints, at a prompt and in a notebook."""

    def __repr__(self) -> str:
        return str(self)


class Fit:
    """A model with draws of its parameters. Make one with :func:`probcdm.fit` or :func:`probcdm.load`.

    Attributes
    ----------
    model : Model
    data : Responses
        The answers, with items in the Q-matrix's order.
    estimate : Estimate
        The engine's draws and diagnostics.
    prior : bool
    seed : int or None
    device : torch.device
    """

    classifies: ClassVar[bool] = False  # each student has a pattern
    graded: ClassVar[bool] = False  # mastery is a degree that passes down the hierarchy

    def __init__(
        self, model: Model, data: Responses, estimate: Estimate, prior: bool, seed: int | None, device: torch.device
    ) -> None:
        self.model, self.data, self.estimate = model, data, estimate
        self.prior, self.seed, self.device = prior, seed, device

    def __reduce__(self) -> tuple[Any, ...]:  # for worker processes: without the caches
        return type(self), (self.model, self.data, self.estimate, self.prior, self.seed, self.device)

    @cached
    def problem(self) -> BoundModel:
        """The model bound to the data, as engines see it."""
        problem = self.model.bind(self.data, self.device)
        problem.hold(self.estimate.learnt)
        return problem

    @property
    def converged(self) -> bool:
        """Whether the engine met its stopping rule, or a sampler passed its diagnostics."""
        return self.estimate.converged

    @property
    def n_draws(self) -> int:
        """How many parameter draws the fit holds. A point estimate is one."""
        return n_draws(self.estimate.draws)

    @property
    def approximation(self) -> str:
        """Of :meth:`posterior_draws`: "none" if exact, "variational", "Laplace", "bootstrap" or "point estimate"."""
        return "variational" if self.estimate.variational else "point estimate" if self.n_draws == 1 else "none"

    @cached
    def laplace(self) -> Laplace | None:
        """Any approximation from which :meth:`posterior_draws` takes the sites that the fit holds as one value."""
        return None

    def _pool(self, n: int) -> Values:
        """The draws to take ``n`` from."""
        if self.laplace is None:
            return self.estimate.draws
        held = {name: value.expand(n, *value.shape[1:]) for name, value in self.estimate.draws.items()}
        return held | self.laplace.sample(n)

    def posterior_draws(self, n: int) -> Iterator[Values]:
        """``n`` single draws (1, ...) from the posterior or its approximation, by torch's generator."""
        draws = self._pool(n)
        for d in np.linspace(0, n_draws(draws) - 1, n).round().astype(int):
            own = {name: value[d : d + 1] for name, value in draws.items()}
            yield own | {name: own[name] + sd * torch.randn_like(sd) for name, sd in self.estimate.spread.items()}

    def values_for(self, problem: BoundModel) -> Values:
        """One of the draws at random, to simulate the students of this problem from."""
        d = int(torch.randint(self.n_draws, (), device=problem.device))
        return {name: value[d : d + 1].to(problem.device) for name, value in self.estimate.draws.items()}

    def blank(self, students: int) -> Responses:
        """So many students to simulate, at the fitted occasions and in the fitted groups."""
        data, groups = self.model.blank(students, self.data.occasions), self.data.groups
        if groups is None:
            return data
        if self.data.origin is not None:
            shares = pd.Series(self.data.origin.groups)
            groups = pd.Series(
                shares.index.repeat(np.ceil(shares * self.data.origin.students).astype(int)), name=groups.name
            )
        return replace(
            data, groups=groups.sort_values().iloc[np.linspace(0, len(groups) - 1, students).round().astype(int)]
        )

    def _mastery(self, data: Responses) -> np.ndarray:
        raise NotImplementedError

    def _predict(self, data: Responses, student: np.ndarray, item: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _categories(self, data: Responses, q: Steps, student: np.ndarray, item: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _chances(self, data: Responses, frame: pd.DataFrame, student: np.ndarray, item: np.ndarray) -> np.ndarray:
        """(n,) of a right answer or, if the items are steps, (n, categories). A model may read more of the frame."""
        q = self.model.qmatrix
        return self._categories(data, q, student, item) if isinstance(q, Steps) else self._predict(data, student, item)

    @cached
    def _unfolded(self) -> BoundModel:
        if not isinstance(self.model.qmatrix, Steps):
            return self.problem
        problem = self.model.unfolded(self.data, self.device)
        problem.hold(self.estimate.learnt)
        return problem

    def replicate(self, draws: Values) -> np.ndarray:
        """From one draw, a new score for each of ``model.triples(data)``, by torch's generator."""
        self.require_answers("replicate")
        right, q = self._unfolded.simulate(draws)[0], self.model.qmatrix
        return scores_of(q.folded(right, self.model.triples(self.data)[1])[0]) if isinstance(q, Steps) else right

    def item_parameters(self) -> pd.DataFrame:
        """A tidy table with the columns item, term, estimate and se."""
        raise NotImplementedError

    def log_likelihoods(self, draws: Values) -> np.ndarray:
        """(draws, students): marginal over each student's own state, and unweighted. Or a DataError says why not."""
        raise NotImplementedError

    @property
    def weights(self) -> np.ndarray:
        """(students,) by which the fit multiplies their log-likelihoods."""
        return np.ones(len(self.data))

    def _site_labels(self) -> dict[str, dict[str, Any]]:
        """For each site: the names and labels of its leading dimensions."""
        return self.labelled(self.estimate.draws)[1]

    def labelled(self, draws: Values) -> tuple[Values, dict[str, dict[str, Any]]]:
        """Quantities derived from draws, and the names and labels of each site's leading dimensions."""
        raise NotImplementedError

    def responses(self, new: Any = None, extra: Sequence[Any] = ()) -> Responses:
        """The fitted answers, or new ones aligned with the Q-matrix. The fit's carried columns stay carried."""
        if new is None or new is self.data:
            if not len(self.data):
                raise DataError("This fit has no students. Pass answers, as in mastery(new), or fit(model, answers).")
            return self.data
        q = self.model.qmatrix
        data = read_like(self.data, q, new, extra=extra)
        carried = [name for name in self.data.carried if name in data.items]
        return self.model.admit(data.aligned(q.by_item.items, carried))

    def _returning(self, new: Any, extra: Sequence[Any]) -> Responses:
        """As :meth:`responses`, with a warning for fitted students who bring only part of their history."""
        data = self.responses(new, extra)
        if data is not self.data and len(self.data) and self.data.students.is_unique:
            at = positions(data.students, self.data.students)
            if (known := at >= 0).any():
                now, before = (self.model.tallies(own)[0].sum(axis=1, dtype=np.int64) for own in (data, self.data))
                if (fewer := known & (now < before[at])).any():
                    warnings.warn(
                        f"Student {listed(data.students[fewer])} has fewer answers here than in the fit, and is judged "
                        "on these alone. Pass their whole history, or keep a state from fit.scorer().",
                        DataWarning,
                        stacklevel=3,
                    )
        return data

    def _require_whole(self, purpose: str) -> None:
        if self.data.origin is not None:
            raise DataError(f"This fit was saved without students, so it has none for {purpose}. Open the whole fit.")

    def require_answers(self, purpose: str) -> None:
        """Refuse what needs fitted answers, which a model without parameters may lack."""
        self._require_whole(purpose)
        if not self.data.n_answers:
            raise DataError(f"This fit holds no answers for {purpose}. Give it some, with fit(model, answers).")

    def _by_attribute(self, table: np.ndarray, data: Responses) -> pd.DataFrame:
        table = table.astype(float) if table.dtype == np.float32 else table
        return pd.DataFrame(table, data.students.rename("student"), self.model.qmatrix.attributes, copy=False)

    @cached
    def _own_mastery(self) -> np.ndarray:
        return self._mastery(self.data)

    def mastery(self, new: Any = None, *, extra: Sequence[Any] = ()) -> pd.DataFrame:
        """Each student's probability of having mastered each attribute, averaged over the draws.

        Parameters
        ----------
        new : Responses, or anything that ``read_responses`` takes, optional
            Other students, who are scored without a refit.
        extra : sequence, optional
            0/1 columns of ``new`` that are not items.

        Returns
        -------
        pandas.DataFrame
            Students by attributes.
        """
        data = self._returning(new, extra)
        return self._by_attribute(self._own_mastery.copy() if data is self.data else self._mastery(data), data)

    def mean_mastery(self, new: Any = None) -> pd.Series:
        """Each attribute's mean mastery, under the students' weights if they have any."""
        data = self.responses(new)
        return weighted_mean(self.mastery(data), data)

    def level_probabilities(self, new: Any = None, **options: Any) -> pd.DataFrame:
        """Each student's probability of being at each level: a column for each attribute and level, from 0.

        ``new`` and any options are those of :meth:`mastery`, which gives the chance of a level or a higher one.
        """
        mastery, q = self.mastery(new, **options), self.model.qmatrix
        if self.graded:
            raise DataError("This model's mastery is a degree, and not the chance of a level. Fit an LCDM.")
        top = np.ones(q.shape[1], dtype=int) if q.levels is None else q.levels.to_numpy()
        each = (
            -np.diff(own, prepend=1, append=0).clip(max=0) for own in np.hsplit(mastery.to_numpy(), top.cumsum()[:-1])
        )
        tables = {
            name: pd.DataFrame(own + 0.0, mastery.index) for name, own in zip(q.declared_attributes, each, strict=True)
        }
        return pd.concat(tables, axis=1, names=["attribute", "level"])

    def _ready(self, data: Responses) -> np.ndarray:
        raise DataError(f"{self.model!r} has no mastery under prerequisites. Fit an LCDM or a HierCDF.")

    def ready(self, new: Any = None) -> pd.DataFrame:
        """What each student is ready to learn next.

        Parameters
        ----------
        new : Responses, or anything that ``read_responses`` takes, optional
            Other students, who are scored without a refit.

        Returns
        -------
        pandas.DataFrame
            Students by attributes: the probability that the attribute is not mastered while all its direct
            prerequisites are. For an attribute without any, that is one less its mastery.
        """
        data = self.responses(new)
        return self._by_attribute(self._ready(data), data)

    @cached
    def _curriculum(self) -> Curriculum:
        q, origin = self.model.qmatrix.by_item, self.data.origin
        if origin is not None:
            return Curriculum(self.model.edges, origin.measured, origin.together)
        met = (self.model.tallies(self.data)[0] @ sparse.csr_array(q.matrix, dtype=np.int32)) > 0
        measured = (met.sum(axis=0) > 0) | (not self.data.n_answers)
        return Curriculum(self.model.edges, measured, worked_together(met))

    @cached
    def _usual_mastery(self) -> np.ndarray:
        if self.data.origin is not None:
            return self.data.origin.mastered
        return self.mean_mastery().to_numpy() if len(self.data) else np.full(self.model.qmatrix.shape[1], 0.5)

    def recommend(self, new: Any = None, *, n: int = 3, cutoff: float = 0.7) -> pd.DataFrame:
        """What each student should practise next: unmastered, within reach, near their work, and prerequisites first.

        Parameters
        ----------
        new : Responses, or anything that ``read_responses`` takes, optional
        n : int
            The most for each student. One with no answers, or with nothing left to master, has no row.
        cutoff : float
            Mastery from here up needs no practice.

        Returns
        -------
        pandas.DataFrame
            By student and rank: the attribute, its mastery, and a reason.
        """
        data = self.responses(new)
        ready, mastery, met = self._ready(data), self.mastery(data), self.answer_counts(data).to_numpy() > 0
        return self._curriculum.table(mastery, ready, met, self._usual_mastery, cutoff, n)

    def _beliefs(self) -> Beliefs:
        raise NotImplementedError

    def scorer(self) -> Scorer:
        """For live use: it scores one student answer by answer, and chooses their next item."""
        groups = self._kept_of_sample().get("groups", {})
        return Scorer(self, self._beliefs(), pd.Index(list(groups) if self.data.groups is not None else [], dtype=str))

    def held_back(self, new: Any = None, *, threshold: float = 0.5) -> pd.DataFrame:
        """The unmet prerequisite that most holds each student back on each attribute.

        Parameters
        ----------
        new : Responses, or anything that ``read_responses`` takes, optional
            Other students, who are scored without a refit.
        threshold : float
            Mastery below this counts as not mastered.

        Returns
        -------
        pandas.DataFrame
            Students by attributes, as categories: the direct prerequisite with the lowest mastery. A cell is
            ``""`` where the attribute is mastered, or all its prerequisites are.
        """
        if not 0 <= threshold <= 1:
            raise DataError(f"threshold must lie between 0 and 1, not {threshold!r}.")
        return weakest_prerequisites(self.mastery(new), self.model.edges, threshold)

    def answer_counts(self, new: Any = None) -> pd.DataFrame:
        """How many of each student's answers need each attribute.

        A zero marks mastery that comes from the population and the student's other attributes alone.
        """
        data = self.responses(new)
        needs = sparse.csr_array(self.model.qmatrix.by_item.matrix, dtype=np.int32)
        return self._by_attribute((self.model.tallies(data)[0] @ needs).toarray(), data)

    def predict(self, pairs: pd.DataFrame | Responses, new: Any = None) -> pd.Series:
        """The probability of a right answer for each pair of student and item; with partial credit, the expected score.

        Parameters
        ----------
        pairs : DataFrame or Responses
            With the columns student and item. For a Transition it may have a column occasion too. Responses stand for
            the answers that the model reads of them.
        new : Responses, or anything that ``read_responses`` takes, optional
            The answers to judge students by, if not those that were fitted.

        Returns
        -------
        pandas.Series
            With the index of ``pairs``.
        """
        frame, chances, item = self._asked(pairs, new)
        return expected(self.model.qmatrix, chances, item).set_axis(frame.index)

    def category_probabilities(self, pairs: pd.DataFrame | Responses, new: Any = None) -> pd.DataFrame:
        """The probability of each score, or of each option of an item with coded distractors.

        Parameters
        ----------
        pairs, new
            As for :meth:`predict`.

        Returns
        -------
        pandas.DataFrame
            With the index of ``pairs``, and a column for each score and each option that their items have. Scores
            that a long scale has joined stand under the lowest of them.
        """
        frame, chances, item = self._asked(pairs, new)
        return by_category(self.model.qmatrix, chances, item).set_axis(frame.index)

    def _asked(self, pairs: pd.DataFrame | Responses, new: Any) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
        """The pairs as a table, their :meth:`_chances`, and their items."""
        data, q = self.responses(new), self.model.qmatrix
        frame, items = self.model.to_long(pairs) if isinstance(pairs, Responses) else pairs, q.by_item.items
        if not isinstance(frame, pd.DataFrame):
            raise DataError("predict takes a DataFrame with the columns student and item.")
        if frame.empty:
            return frame, (q.scores if isinstance(q, Steps) else np.zeros(0))[:0], np.zeros(0, dtype=int)
        student, item = located(frame, data.students, items)
        return frame, self._chances(data, frame, student, item), item

    def held_out(self, test: Any, new: Any = None) -> pd.DataFrame:
        """The answers of ``test``, with the columns student, item, score and the ``probability`` that this fit gave.

        With partial credit an answer has a row for each ``step``, whose score says whether it was reached.
        """
        data = self.responses(test)
        return judged(self.model, data, self._asked(data, new)[1])

    def notes(self) -> list[str]:
        """What a reader of the results should know, in plain sentences."""
        notes = [self.model.reason] * bool(self.model.reason) + list(self.data.notes)
        if not self.estimate.draws:
            notes.append("Nothing was estimated: the results rest on the given tables and items, taken as exact.")
        if not self.converged:
            notes.append(f"The fit did not converge. {self.estimate.info.get('advice', '')}".strip())
        if not len(self.data):
            return notes + ["The students were left out. It scores others."] * (self.data.origin is not None)
        return notes + on_answers(self.model, self.data, bool(self.estimate.draws))

    def facts(self) -> dict[str, Any]:
        """The headline facts, fit for JSON."""
        origin = self.data.origin
        return {
            "model": repr(self.model),
            "students": len(self.data) if origin is None else origin.students,
            "answers": self.model.n_answers(self.data) if origin is None else origin.answers,
            "engine": self.estimate.method,
            "prior": self.prior,
            "draws": self.n_draws,
            "converged": self.converged,
        }

    def _details(self) -> list[str]:
        """Further paragraphs of the summary."""
        if not len(self.data):
            return []
        share = self.mean_mastery().to_string(float_format="{:.3f}".format, max_rows=20)
        return [f"Mean mastery\n{share}"]

    def summary(self) -> Summary:
        """What ran, whether it converged, the main estimates, and any notes."""

        def show(value: Any) -> str:
            if isinstance(value, bool):
                return "yes" if value else "no"
            return f"{value:.2f}" if isinstance(value, float) else str(value)

        facts = "\n".join(f"{name.replace('_', ' '):<16}{show(value)}" for name, value in self.facts().items())
        notes = "\n".join(f"Note: {note}" for note in self.notes())
        return Summary("\n\n".join([facts, *self._details(), notes]).strip())

    def _kept_of_sample(self) -> dict[str, Any]:
        """What this model adds to an ``Origin``."""
        return {}

    def _shared_estimate(self) -> Estimate:
        """Without any student's own parameters."""
        return self.estimate

    def _origin(self) -> Origin:
        """What a fit needs to know of its students, once they are left out."""
        data, seen, usual = self.data, self._curriculum, np.zeros(0)
        if len(few := telling(data.groups)):
            raise DataError(
                f"Group {listed(few)} has under {FEWEST} students, so its estimates would give them away. Join it "
                "to another group, or fit without groups."
            )
        with suppress(DataError):  # a baseline has no mastery
            usual = self._usual_mastery
        answers, consistent = self.model.n_answers(data), consistency(self.model, data) if data.n_answers else 0.0
        return Origin(len(data), answers, consistent, seen.measured, usual, seen.together, **self._kept_of_sample())

    def save(self, path: str | os.PathLike[str], *, students: bool = True) -> None:
        """Write the fit to one netCDF file. It appears whole or not at all.

        Parameters
        ----------
        path : path
        students : bool
            False leaves out every student's id, answers, columns and parameters. It scores others just the same.
        """
        FLAG.require("students", students)
        data, estimate = self.data, self.estimate
        if not students and len(data):
            data, estimate = data.as_declared().without_students(self._origin()), self._shared_estimate()
        storage.write(storage.Saved(self.model, data, estimate, self.prior, self.seed), path)

    def to_arviz(self, *, predictive: bool = False, draws: int | None = None) -> Any:
        """The fit as the installed ArviZ takes it: ``InferenceData`` for 0.x, and a ``DataTree`` for 1.x.

        Parameters
        ----------
        predictive : bool
            Add draws from the prior, and prior and posterior predictive answers.
        draws : int, optional
            How many to keep: by default all of a sampler's, 1,000 of an approximation (400 if students have
            parameters of their own), or 200 with ``predictive``, and fewer where those would be very large. An
            LCDM's point estimate gives its Laplace approximation, and a Transition's 100 replicates of a bootstrap,
            which the attribute "approximation" says.

        Notes
        -----
        The group ``log_likelihood`` holds each student's marginal log-likelihood times their weight. Where
        ``arviz.loo`` would mislead, the attribute "loo_caution" says why.
        """
        if not self.estimate.draws:
            raise DataError("This model has no parameters, so there is no posterior to export.")
        self._require_whole("to_arviz")
        return arviz.to_arviz(self, predictive, draws)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.summary())}</pre>"

    def __repr__(self) -> str:
        state = "converged" if self.converged else "NOT converged"
        return f"Fit({self.model!r}, {len(self.data)} students, {self.estimate.method}, {state})"
