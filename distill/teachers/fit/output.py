"""Fits one output's whole model: its kernel, its noise and tails, and which rows are outliers.

1. A rough GP sets the gross outliers aside, and gives censored rows their first sites.
2. The kernel is chosen and fitted on the sites.
3. The leave-one-out errors decide on a local term, heavy tails and a varying noise. The sites and
   the hyperparameters are then updated in turn.
4. A fit to few rows is cross-validated.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.domain.domain import Domain
from distill.gp.prior import Prior
from distill.likelihoods.noise import NoiseProfile
from distill.options import Options
from distill.run import Run
from distill.teachers.fit import local_term, screening, search
from distill.teachers.fit.screening import fit_rows
from distill.teachers.fit.search import Fit
from distill.teachers.fit.standardise import subset
from distill.teachers.fit.variance import Errors, fit_tails, fit_variance
from distill.teachers.geometry import InputGeometry
from distill.teachers.leave_one_out import CrossValidation
from distill.teachers.measurements import Indices, Mask, Measurements, Sites
from distill.teachers.propagation import Noise, Search, joint_of, neighbourhoods, propagate

_ROUGH_ROWS = 200
_MOST_ROWS = 12_000  # The noise is fitted on blocks of at most this many rows in all.
_FEWEST_ROWS = 20  # Fewer errors show neither their tails nor how their variance varies.
# Sites and hyperparameters are updated in so many rounds, each of so many steps of L-BFGS. A new
# kernel or set of rows gets the last number of steps.
_ROUNDS, _ROUNDS_IF_CENSORED, _STEPS, _STEPS_OF_A_TRIAL = 2, 5, 10, 30
# A varying noise must gain the first number of nats, and the second for each row. The first allows
# for the few dozen shapes that are tried.
_MARGIN, _MARGIN_A_ROW = 6.0, 0.01
# Where the large errors are really the function's, calling them noise blurs the mean. So a varying
# noise may raise the leave-one-out squared error by at most this factor.
_WORSE = 1.25
_GAUSSIAN = 1e6  # With this many degrees of freedom, Student's t is the Gaussian.
# An uncertain noise profile gives a t with at least the first number of degrees of freedom. From
# the second on, it is as good as Gaussian.
_PROFILE_DOF = (5.0, 100.0)
_ROUNDS_OF_FEATURES = 3  # A local term makes the rest smoother, which can show more of its feature.
_COST_OF_A_CENTRE = 2.0  # A local term must gain this many more nats for each of its centres.
# It must also gain this share of what a varying noise does. Where noise explains the errors only a
# little better, giving them to the function is the cautious choice.
_SHARE_OF_THE_NOISES_GAIN = 0.6


@dataclass(frozen=True)
class OutputFit:
    """A fitted GP with its sites.

    Attributes:
        noise_factor: a new measurement's noise variance over `fit.noise`. Heavy tails raise it.
        profile_dof: how precisely the `profile` is known, as in `VarianceFunction`.
    """

    fit: Fit
    sites: Sites
    profile: NoiseProfile | None = None
    dof: float | None = None
    noise_factor: float = 1.0
    profile_dof: float = math.inf


def search_mode(options: Options) -> Search:
    """Return how to look for outliers. The comparison methods keep the plain GP of their paper."""
    if options.robust == "auto":
        return "cautious" if options.method == "fkl" else "off"
    return "eager" if options.robust else "off"


def fit_output(
    data: Measurements, domain: Domain, run: Run, old: Fit | None = None, *, reselect: bool = False
) -> OutputFit:
    """Fit a model to measurements that vary, from scratch or from an `old` fit."""
    distinct, copy_of = data.distinct()
    found = _Fitting(distinct, domain, run).fit(old, reselect)
    fit, sites = found.fit, found.sites.of_copies(data, copy_of)
    if not data.side.any():  # A site is no measurement, so a fold could not be scored on it.
        fit = search.validate(fit, fit_rows(data, sites), domain.inputs, run.part(0.8, 1.0))
    if fit.cross_validation:  # An outlier was in no fold, so it keeps its leave-one-out prediction.
        noise = np.where(np.isnan(data.noise), fit.noise, data.noise)
        predictions = np.column_stack([sites.y - sites.mean, sites.variance, noise])
        predictions[~sites.outlying] = fit.cross_validation.predictions
        fit = replace(fit, cross_validation=CrossValidation(predictions))
    return replace(found, fit=fit, sites=sites)


class _Fitting:
    """The steps of `fit_output`, on distinct rows."""

    def __init__(self, data: Measurements, domain: Domain, run: Run) -> None:
        self._data, self._domain, self._run = data, domain, run
        self._mode = search_mode(run.options) if len(data) >= screening.FEWEST_ROWS else "off"
        self._has_fitted_noise = bool(np.isnan(data.noise).any())

    def fit(self, old: Fit | None, reselect: bool) -> OutputFit:
        data = self._data

        def search_kernel(sites: Sites) -> Fit:
            rows, part = fit_rows(data, sites), self._run.part(0.1, 0.6)
            if old is None:
                return search.fit_prior(rows, self._domain, part)
            return search.refit_prior(old, rows, self._domain, part, reselect=reselect)

        # Among few rows, an old fit does the rough GP's work: no new outlier has bent it.
        judge = old if len(data) <= _ROUGH_ROWS and not data.side.any() else None
        sites = Sites.of(data) if judge else self._first_sites()
        fit = search_kernel(sites)
        if math.isinf(fit.loss):  # The rows were too few to fit anything to.
            return self._propagated(OutputFit(fit, sites), self._blocks(fit.prior), "off")
        if len(data) <= _ROUGH_ROWS:  # The rough kernel may have been too poor to show an outlier.
            trial = partial(self._continued, judge or fit)
            other, screened = screening.screen(fit, data, sites, trial, self._mode)
            if other is not fit:
                fit, sites = search_kernel(screened), screened
        return self._refined(OutputFit(fit, sites))

    def _first_sites(self) -> Sites:
        data = self._data
        if self._mode == "off" and not data.side.any():
            return Sites.of(data)
        spread = data.x.std(axis=0)
        rows = subset(data.x / np.where(spread > 0, spread, 1.0), _ROUGH_ROWS, self._run)
        if not np.ptp(data.y[rows] + data.side[rows]):  # What varies is too rare for a sample.
            return Sites.of(data)
        rough, sites = screening.rough_model(data[rows], self._domain, self._mode, self._run)
        if len(rows) == len(data):
            return sites
        found = OutputFit(rough, Sites.of(data))
        return self._propagated(found, self._blocks(rough.prior), self._mode).sites

    def _refined(self, found: OutputFit) -> OutputFit:
        data, run, options = self._data, self._run, self._run.options
        every = self._blocks(found.fit.prior)
        order = run.rng("blocks").permutation(len(every))[: max(_MOST_ROWS // len(every[0]), 1)]
        blocks = [every[i] for i in order]
        # Errors are judged at the rows that have the fitted noise, or at all if it is stated.
        rows = np.concatenate(blocks)
        rows = rows[((data.side == 0) & (np.isnan(data.noise) == self._has_fitted_noise))[rows]]
        fitted_without, is_censored = found.sites.outlying, bool(data.side.any())
        has_enough = len(rows) >= _FEWEST_ROWS
        found = self._propagated(found, blocks, self._mode)
        if has_enough and options.kernel == "auto" and options.method == "fkl":
            found = self._with_local_term(found, rows, blocks)
        may_choose = self._has_fitted_noise and (has_enough or options.noise == "varying")
        may_vary = options.noise == "varying" or (
            options.noise == "auto" and options.method == "fkl"
        )
        for done in range(rounds := _ROUNDS_IF_CENSORED if is_censored else _ROUNDS):
            chosen = found
            if may_choose and done < _ROUNDS:
                chosen = self._with_tails(found, rows)
                chosen = self._with_profile(chosen, rows) if may_vary else chosen
            is_plain = not (chosen.dof or chosen.profile or found.dof or found.profile)
            is_settled = np.array_equal(found.sites.outlying, fitted_without) and not is_censored
            if run.out_of_time or (is_plain and is_settled):
                break
            updated, fitted_without = self._updated(chosen, blocks)
            is_new = chosen.profile and not found.profile and options.noise == "auto"
            if is_new and self._predicts_worse(updated, found, rows):
                may_vary, constant = False, replace(found, dof=chosen.dof)
                updated, fitted_without = self._updated(constant, blocks)
            found = updated
            run.report(0.6 + 0.2 * (done + 1) / rounds)
        if len(blocks) < len(every):
            found = self._propagated(found, every, self._mode)
        return self._with_final_tails(found, rows, every)

    def _with_final_tails(
        self, found: OutputFit, rows: Indices, blocks: list[Indices]
    ) -> OutputFit:
        """Settle the tails of a new measurement.

        A variance that was estimated from k errors gives a new error Student's t with k degrees of
        freedom. A varying noise is known only locally, so that k is often small.
        """
        if found.dof:
            dof, factor = self._tails(found, rows, rescale=True)
            found = replace(found, dof=dof, noise_factor=factor)
        fewest, most = _PROFILE_DOF
        if found.profile and not found.dof and self._mode != "off" and found.profile_dof < most:
            dof = max(round(found.profile_dof), fewest)
            return self._propagated(replace(found, dof=dof), blocks, "off")
        return found

    def _updated(self, found: OutputFit, blocks: list[Indices]) -> tuple[OutputFit, Mask]:
        """Update the sites and the hyperparameters, and say which rows the latter left out."""
        found = self._propagated(found, blocks, self._mode)
        fit = self._continued(found.fit, found.sites, _STEPS)
        return self._propagated(replace(found, fit=fit), blocks, self._mode), found.sites.outlying

    def _predicts_worse(self, one: OutputFit, other: OutputFit, rows: Indices) -> bool:
        """Return whether `one` has a clearly larger leave-one-out squared error."""
        rows = rows[~(one.sites.outlying | other.sites.outlying)[rows]]
        ours, theirs = (np.sum((self._data.y - f.sites.mean)[rows] ** 2) for f in (one, other))
        return bool(ours > _WORSE * theirs)

    def _with_local_term(self, plain: OutputFit, rows: Indices, blocks: list[Indices]) -> OutputFit:
        """Add a local term where `rows` show a step or a peak, if the evidence for it is clear."""
        data, prior, found = self._data, plain.fit.prior, plain
        if any(node.formula == "envelope" for node in prior.kernel.walk()):
            return plain  # A refit has kept the earlier term.
        rows = rows[~plain.sites.outlying[rows]]
        dims = local_term.relevant_inputs(self._relevance(prior))
        z, y = prior.scale_inputs(NUMPY, data.x[rows]), data.y[rows]
        centres, variance = rows[:0], 0.0
        for _ in range(_ROUNDS_OF_FEATURES if dims and not self._run.out_of_time else 0):
            sites, noise = found.sites[rows], self._noise(found).of(data)[rows]
            error = y - sites.mean
            new = local_term.feature_rows(z[:, dims], error / np.sqrt(sites.variance + noise))
            if np.isin(new, centres).all():
                break
            centres = np.union1d(centres, local_term.along_the_step(z[:, dims], y, new))
            variance = max(variance, np.mean(error[new] ** 2) / prior.output_scaling.scale**2)
            inputs = self._domain.inputs
            kernel = local_term.with_local_term(prior.kernel, z, dims, centres, variance, inputs)
            fit = self._continued(plain.fit.with_kernel(kernel), plain.sites)
            found = self._propagated(replace(plain, fit=fit), blocks, "off")
        gain = plain.fit.loss - found.fit.loss
        if gain < _MARGIN + _COST_OF_A_CENTRE * len(centres):
            return plain
        may_vary = self._has_fitted_noise and self._run.options.noise != "constant"
        if may_vary and (noisy := self._with_profile(self._with_tails(plain, rows), rows)).profile:
            sites = self._propagated(replace(noisy, dof=None), blocks, "off").sites
            of_noise = plain.fit.loss - self._continued(noisy.fit, sites).loss
            if local_term.is_correlated(found.fit.prior.kernel):
                of_noise *= _SHARE_OF_THE_NOISES_GAIN
            if gain < of_noise:
                return plain
        return found

    def _with_tails(self, found: OutputFit, rows: Indices) -> OutputFit:
        if self._mode == "off" or len(rows) < _FEWEST_ROWS:
            return found
        return replace(found, dof=self._tails(found, rows, rescale=False)[0])

    def _with_profile(self, found: OutputFit, rows: Indices) -> OutputFit:
        """Let the fitted noise vary, if the cavities of `rows` call for it or the user does."""
        data, options, prior = self._data, self._run.options, found.fit.prior
        if not len(rows := rows[~found.sites.outlying[rows]]):
            return found
        sites, scale = found.sites[rows], prior.output_scaling.scale
        errors = Errors(
            z=prior.scale_inputs(NUMPY, data.x[rows]),
            error=(data.y[rows] - sites.mean) / scale,
            known=sites.variance / scale**2,
            dof=np.where(sites.corroborated, _GAUSSIAN, found.dof or _GAUSSIAN),
        )
        rng, level = self._run.rng("noise profile"), found.fit.noise / scale**2
        envelope, gain, dof = fit_variance(
            errors, level, self._relevance(prior), self._domain.inputs, rng
        )
        if options.noise == "auto" and gain < _MARGIN + _MARGIN_A_ROW * len(rows):
            return replace(found, profile=None)
        profile = NoiseProfile(input_scaling=prior.input_scaling, envelope=envelope)
        level = float(profile.at(data.x).mean())
        profile = profile.model_copy(update={"envelope": envelope.scale(1 / level)})
        fit = replace(found.fit, noise=level * scale**2)
        return replace(found, fit=fit, profile=profile, profile_dof=dof)

    def _tails(
        self, found: OutputFit, rows: Indices, *, rescale: bool
    ) -> tuple[float | None, float]:
        sites, noise = found.sites[rows], self._noise(found).of(self._data)[rows]
        return fit_tails(self._data.y[rows] - sites.mean, sites.variance, noise, rescale=rescale)

    def _continued(self, start: Fit, sites: Sites, steps: int = _STEPS_OF_A_TRIAL) -> Fit:
        quiet = replace(self._run, listener=None)
        return search.continue_fit(start, fit_rows(self._data, sites), steps, quiet)

    def _noise(self, found: OutputFit) -> Noise:
        profile = found.profile.at(self._data.x) if found.profile else np.ones(len(self._data))
        return Noise(found.fit.noise, profile, found.dof)

    def _propagated(self, found: OutputFit, blocks: list[Indices], mode: Search) -> OutputFit:
        joint, noise = joint_of(found.fit.prior), self._noise(found)
        return replace(found, sites=propagate(joint, self._data, found.sites, noise, blocks, mode))

    def _blocks(self, prior: Prior) -> list[Indices]:
        return neighbourhoods(prior.scale_inputs(NUMPY, self._data.x) * self._relevance(prior))

    def _relevance(self, prior: Prior) -> Floats:
        """Return the kernel's inverse lengthscales, in the prior's standard units."""
        geometry = InputGeometry(self._domain, self._data.x, prior, self._run.rng("geometry"))
        return np.asarray(geometry.inverse_lengthscales * prior.input_scaling.scale)
