"""Fitted models in which each student has continuous parameters: HierCDF and its baselines."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probcdm.data import Responses
from probcdm.data.labels import listed, positions
from probcdm.data.steps import Steps
from probcdm.errors import DataError
from probcdm.inference import Estimate, Unsuited
from probcdm.inference.density import MAX_DENSE
from probcdm.inference.per_student.students import mirrored, require_normal, score_students
from probcdm.models.base import BoundModel
from probcdm.models.hiercdf.equations import PaperFormulas
from probcdm.models.hiercdf.formulas import Formulas
from probcdm.models.hiercdf.model import ContinuousProblem
from probcdm.program.sites import Values
from probcdm.program.unconstrained import Unconstrained
from probcdm.progress import tracked
from probcdm.result.base import Fit
from probcdm.result.integration import Integral, accurate_integral
from probcdm.result.laplace import Laplace, MarginalLaplace
from probcdm.result.live.graded import Graded
from probcdm.runtime import cached, isolated

DRAWS = 32  # of a student's normals, for a mean
CELLS = 2**19  # attributes times columns of one pass
MAX_SHARED_DRAWS = 200


def _mean_and_sd(table: Tensor) -> Tensor:
    mean = table.mean(1)
    return torch.stack([mean, (table - mean[:, None]).square_().mean(1).sqrt_()])


class StudentFit(Fit):
    """A fit whose students have parameters of their own."""

    problem: ContinuousProblem

    @cached
    def formulas(self) -> Formulas:
        return self.problem.formulas

    @cached
    def shared(self) -> Values:
        """The parameters that all students share, averaged over any draws."""
        return {name: self.estimate.draws[name].mean(0) for name in self.formulas.priors}

    _recent: tuple[Responses | None, dict[str, Any]] = (None, {})

    def _kept(self, data: Responses) -> dict[str, Any]:
        """Results for the answers last asked about, since scoring and drawing are most of any table's cost."""
        recent = self._recent  # another thread may replace it
        if recent[0] is not data:
            recent = self._recent = data, {}
        return recent[1]

    def values_for(self, problem: BoundModel) -> Values:
        self._require_separable()
        values, own = super().values_for(problem), self.formulas.student_priors
        if self.formulas.pooled:
            return values | problem.sample_students(values)
        # It has no population but its own students.
        rows = torch.randint(len(self.data), (problem.n_students,), device=problem.device)
        return values | {name: values[name][:, rows] for name in own}

    def _require_separable(self) -> None:
        if not self.problem.separable:
            raise DataError("The model's extension reads the fitted students' own sites, so it holds for no others.")

    def _students(self, data: Responses) -> tuple[Values, Values]:
        """Draws (P, students, ...) of their parameters, and any spread about a single draw."""
        if data is self.data:
            return {name: self.estimate.draws[name] for name in self.formulas.student_priors}, self.estimate.spread
        kept, uncertain = self._kept(data), bool(self.estimate.spread) or self.n_draws > 1
        if "students" not in kept:
            self._require_separable()
            with isolated(0, self.device):
                problem = ContinuousProblem(self.formulas, (), data, self.device)
                try:
                    kept["students"] = score_students(problem, self.shared, uncertain, self.prior)
                except Unsuited as reason:
                    raise DataError(f"This fit cannot score new students: {reason}.") from None
        return kept["students"]

    def passes(
        self, data: Responses, draws: int = DRAWS, students: np.ndarray | None = None
    ) -> Iterator[tuple[slice, list[Values]]]:
        """For each run of students, sets of values in which the run is repeated once for each draw in the set."""
        own, spread = self._students(data)
        rows = torch.as_tensor(np.arange(len(data)) if students is None else students, device=self.device)
        like = next(iter(own.values()))
        noise, n_draws = mirrored({k: table.shape[1:] for k, table in spread.items()}, draws, like), len(like)
        width = max(self.model.qmatrix.shape[1], self.formulas.n_edges // 2) * (draws if spread else 1)
        at_once = max(1, CELLS // width)
        for start in tracked(range(0, len(rows), at_once), "Scoring"):
            run = rows[start : start + at_once]
            if spread:
                drawn = {k: own[k][0, run].addcmul(noise[k], spread[k][run]).flatten(0, 1) for k in own}
                sets = [self.shared | drawn]
            else:
                sets = [
                    {k: self.estimate.draws[k][d] for k in self.shared} | {k: own[k][d, run] for k in own}
                    for d in range(0, n_draws, -(-n_draws // MAX_SHARED_DRAWS))
                ]
            yield slice(start, start + len(run)), sets

    @torch.no_grad()
    def _table(
        self,
        data: Responses,
        quantity: Callable[[Values], Tensor],
        reduce: Callable[[Tensor], Tensor] = lambda table: table.mean(1),
        draws: int = DRAWS,
        students: np.ndarray | None = None,
    ) -> np.ndarray:
        """(..., students, M): ``quantity`` gives (M, columns), and ``reduce`` takes (M, draws, students)."""
        result = None
        for run, sets in self.passes(data, draws, students):
            tables = [quantity(values) for values in sets]
            table = tables[0] if len(tables) == 1 else torch.cat(tables, 1)
            piece = reduce(table.unflatten(1, (-1, run.stop - run.start))).mT.cpu().numpy()
            if result is None:
                rows = len(data if students is None else students)
                result = np.empty((*piece.shape[:-2], rows, piece.shape[-1]), dtype=np.float32)
            result[..., run, :] = piece
        assert result is not None
        return result

    def _require_mastery(self) -> None:
        if self.formulas.place is None:
            raise DataError(f"{self.model!r} has no mastery by attribute. Use predict(), or fit a HierCDF.")

    def _mastery(self, data: Responses) -> np.ndarray:
        self._require_mastery()
        mean, self._kept(data)["sd"] = self._moments(data)
        return mean

    def _beliefs(self) -> Graded:
        self._require_mastery()
        self._require_separable()
        try:
            require_normal(ContinuousProblem(self.formulas, (), self.model.admit(self.model.blank(1)), self.device))
        except Unsuited as reason:
            raise DataError(f"This fit cannot score new students: {reason}.") from None
        uncertain = bool(self.estimate.spread) or self.n_draws > 1
        return Graded(self.formulas, self.shared, self.model.qmatrix, uncertain, self.prior)

    def _shared_estimate(self) -> Estimate:
        own, estimate = self.formulas.student_priors, self.estimate
        draws = {name: value[:, :0] if name in own else value for name, value in estimate.draws.items()}
        return replace(estimate, draws=draws, spread={name: value[:0] for name, value in estimate.spread.items()})

    def _moments(self, data: Responses) -> list[np.ndarray]:
        """The mean and the standard deviation of mastery."""
        return [table[:, self.formulas.place] for table in self._table(data, self.formulas.state, _mean_and_sd)]

    def _predict(self, data: Responses, student: np.ndarray, item: np.ndarray) -> np.ndarray:
        return self._means(data, student, item[:, None], lambda chances, _: chances, 1)[:, 0]

    def _categories(self, data: Responses, q: Steps, student: np.ndarray, item: np.ndarray) -> np.ndarray:
        return self._means(data, student, q.rows[item], lambda p, at: q.categories(p, item[at]), q.scores.shape[1])

    @torch.no_grad()
    def _means(
        self, data: Responses, student: np.ndarray, item: np.ndarray, of: Callable[..., Tensor], width: int
    ) -> np.ndarray:
        """(n, width) over the draws, of a function of some pairs' chances on rows (n, m) and of those pairs."""
        asked, row = np.unique(student, return_inverse=True)
        order = np.argsort(row, kind="stable")
        rows, items = (torch.as_tensor(a[order].astype(np.int64), device=self.device) for a in (row, item))
        ends, result = np.searchsorted(row[order], np.arange(len(asked) + 1)), np.empty((len(row), width))
        for run, sets in self.passes(data, students=asked):
            states, size = [self.formulas.state(values) for values in sets], run.stop - run.start
            copies = torch.arange(0, states[0].shape[1], size, device=self.device)[:, None] - run.start
            for start in range(ends[run.start], ends[run.stop], 2**14):
                some = slice(start, min(start + 2**14, ends[run.stop]))
                columns = (copies + rows[some]).flatten().repeat_interleave(item.shape[1])
                repeated = items[some].flatten().repeat(len(copies))
                logits = [self.formulas.logits(*pair, columns, repeated) for pair in zip(sets, states, strict=True)]
                chances = torch.cat(logits).double().sigmoid().view(-1, *items[some].shape)
                result[order[some]] = of(chances, order[some]).mean(0).cpu().numpy()
        return result

    def item_parameters(self) -> pd.DataFrame:
        """Each item's parameters: columns item, term, estimate and se. Only a sampled fit has an se."""
        q, tables = self.model.qmatrix, []
        for item, terms, values in self.formulas.item_terms(self.estimate.draws, q):
            se = values.std(0).cpu().numpy() if len(values) > 1 else np.nan
            mean = values.mean(0).double().cpu().numpy()
            tables.append(pd.DataFrame({"item": item, "term": terms, "estimate": mean, "se": se}))
        table = pd.concat(tables).sort_values("item", kind="stable", ignore_index=True)
        return q.steps_apart(table.assign(item=q.items[table["item"]]))

    def _shared_sites(self, draws: Values, d: int) -> Values:
        return {name: value[d] for name, value in draws.items() if name not in self.formulas.student_priors}

    @cached
    def _marginal(self) -> tuple[Integral, Laplace | None]:
        """The integral over students' own sites; and for a fit by SVI, the approximation that draws the rest."""
        problem, draws = self.problem, self.estimate.draws
        if self.estimate.spread and Unconstrained(self.formulas.priors | problem.extension.priors).size > MAX_DENSE:
            raise DataError(f"Students share over {MAX_DENSE:,} parameters, too many to draw. Score held-out answers.")
        with isolated(0, self.device), torch.no_grad():
            first = accurate_integral(problem, self._shared_sites(draws, -1))
            if not self.estimate.spread:
                return first, None
            laplace = MarginalLaplace(first, draws)
            # A draw may lean on dimensions that the estimate had shrunk away, and so need more points.
            second = accurate_integral(problem, self._shared_sites(laplace.sample(1), 0))
            return (second, MarginalLaplace(second, draws)) if second.points > first.points else (first, laplace)

    @cached
    def laplace(self) -> Laplace | None:
        try:
            return self._marginal[1] if self.estimate.spread else None
        except DataError:
            return None

    def log_likelihoods(self, draws: Values) -> np.ndarray:
        integral = self._marginal[0]
        singles = [self._shared_sites(draws, d) for d in range(len(next(iter(draws.values()))))]
        with isolated(0, self.device), torch.no_grad():
            # Draws meet the same points, so a few of them show the error that all share.
            error = torch.stack([integral.error(one) for one in singles[:: -(-len(singles) // 4)]]).mean(0)
            return torch.stack([integral(one) - error for one in tracked(singles, "Draws")]).cpu().numpy()

    def labelled(self, draws: Values) -> tuple[Values, dict[str, dict[str, Any]]]:
        labels, students = self.formulas.labels(self.model.qmatrix), {"student": self.data.students}
        return {}, labels | {name: students | labels.get(name, {}) for name in self.formulas.student_priors}

    def _details(self) -> list[str]:
        return super()._details() if self.formulas.place is not None else []


class HierCDFFit(StudentFit):
    """A fitted HierCDF."""

    graded = True
    formulas: PaperFormulas

    def _ready(self, data: Responses) -> np.ndarray:
        return self._table(data, self.formulas.ready)[:, self.formulas.place]

    def _require_uncertainty(self) -> None:
        if self.n_draws == 1 and not self.estimate.spread:
            raise DataError("A point estimate has no uncertainty. Fit with engine='svi', as pooling=True does.")

    def mastery_sd(self, new: Any = None) -> pd.DataFrame:
        """The posterior standard deviation of each degree of mastery: students by attributes."""
        data = self.responses(new)
        self._require_uncertainty()
        sd = self._kept(data).get("sd")
        return self._by_attribute(self._moments(data)[1] if sd is None else sd.copy(), data)

    def mastery_interval(
        self, new: Any = None, *, level: float = 0.9, draws: int = 200
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The lower and upper ends of central credible intervals, each students by attributes."""
        if not 0 < level < 1:
            raise DataError(f"level must lie between 0 and 1, not {level!r}.")

        def ends(table: Tensor) -> Tensor:
            beyond = max(1, round((table.shape[1] + 1) * (1 - level) / 2))
            return torch.stack([table.topk(beyond, 1, largest).values[:, -1] for largest in (False, True)])

        data = self.responses(new)
        self._require_uncertainty()
        low, high = self._table(data, self.formulas.state, ends, draws)[..., self.formulas.place]
        return self._by_attribute(low, data), self._by_attribute(high, data)

    def _conditional(self, new: Any, students: Sequence[Any] | None, which: int) -> pd.DataFrame:
        data, names = self.responses(new), self.model.qmatrix.attributes
        rows = np.arange(len(data)) if students is None else positions(students, data.students)
        if not len(rows) or (rows < 0).any():
            raise DataError(f"students must list some of {listed(data.students)}, not {students!r}.")
        table = self._table(
            data, lambda values: self.formulas.conditional_logits(values)[which].sigmoid(), students=rows
        )
        edges = pd.MultiIndex.from_arrays([names[end] for end in self.model.edges.T], names=["parent", "child"])
        table = table[:, np.argsort(self.formulas.graph.edge_order)]
        return pd.DataFrame(table, data.students[rows].rename("student"), edges, dtype=float)

    def c_plus(self, new: Any = None, *, students: Sequence[Any] | None = None) -> pd.DataFrame:
        """Mastery of each edge's child given its parent: these students, or all, by (parent, child)."""
        return self._conditional(new, students, 1)

    def c_minus(self, new: Any = None, *, students: Sequence[Any] | None = None) -> pd.DataFrame:
        """Mastery of each edge's child without its parent: these students, or all, by (parent, child)."""
        return self._conditional(new, students, 2)

    def dependence(self, new: Any = None, *, students: Sequence[Any] | None = None) -> pd.DataFrame:
        """The dependence degree -logit(c-) of the paper's section 5.6.4: students by (parent, child)."""
        minus = self.c_minus(new, students=students)
        return np.log1p(-minus) - np.log(minus)
