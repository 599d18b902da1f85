"""Exports a model as one C file. See docs/controllers.md."""

import json
import re
from string import Template
from typing import Any

import numpy as np
from pydantic import Field

from distill.backends.c_emitter import CSource
from distill.backends.numpy_ops import NUMPY
from distill.backends.tracer import Tracer
from distill.exports.source import ExportedFile, ExportOptions, ExportSource, require_few_numbers
from distill.runtime.graphs import GraphName, Precision

_LONGEST_NAME = 128
# Rounding is measured at the first number of points of each kind, and the self-test keeps the
# second.
_TRIED, _CHECKED = 32, 2
# The self-test allows this many times the largest error seen, as each compiler rounds differently.
_ROUNDINGS = 10
_SHARE = 0.01  # It also allows this share of the std, for the mean, and of the variance.

_ARGUMENTS: dict[GraphName, str] = {
    "predict": "point, mean, variance",
    "gradient": "point, mean, variance, mean_gradient, variance_gradient",
}

_FILE = Template("""\
/* A model from gp-distill. It allocates nothing and keeps no state.
 *
 * x holds one point's $inputs inputs, and mean and variance (latent) its $outputs outputs.
 * Each gradient is $outputs x $inputs, by rows. A date is days since 1970-01-01.
 * A categorical input takes the level itself if "levels" below is "value" and all its levels are
 * distinct numbers, and otherwise the level's index in "categories", from 0.
 * Any one of the results may share its array with x.
 * noise_variance is what the noise of a new measurement adds to variance.
 * These functions return 1 inside the bounds, and 0 outside, where the answer is a cautious one.
 *
 * ${name}_check returns 1 if this build gives the model's answers at a few points. Call it once.
 *
 * Bytes of constants: $constants.
 * Bytes of stack: $predict_stack to predict, $gradient_stack with gradients.
 *
$facts
 */

#include <math.h>

#ifdef __cplusplus
extern "C" {
#endif
int ${name}_predict(const double *x, double *mean, double *variance);
int ${name}_gradient(const double *x, double *mean, double *variance,
        double *mean_gradient, double *variance_gradient);
int ${name}_noise(const double *x, double *noise_variance);
int ${name}_check(void);
#ifdef __cplusplus
}
#endif

typedef char ${name}_needs_a_double_of_64_bits[sizeof(double) >= 8 ? 1 : -1];

$code

int ${name}_predict(const double *x, double *mean, double *variance) {
    double point[$inputs]; /* A result may overwrite x, which may be read twice. */
    for (int i = 0; i < $inputs; i++) point[i] = x[i];
    return $predict;
}

int ${name}_gradient(const double *x, double *mean, double *variance,
        double *mean_gradient, double *variance_gradient) {
    double point[$inputs]; /* A result may overwrite x, which may be read twice. */
    for (int i = 0; i < $inputs; i++) point[i] = x[i];
    return $gradient;
}

int ${name}_noise(const double *x, double *noise_variance) {
    double point[$inputs]; /* The result may overwrite x, which may be read twice. */
    for (int i = 0; i < $inputs; i++) point[i] = x[i];
    return ${name}_noise_anywhere(point, noise_variance);
}

int ${name}_check(void) {
    double answers[2 * $outputs];
    for (int i = 0; i < $points; i++) {
        if (${name}_predict(&$x[i * $inputs], answers, answers + $outputs) != $inside[i]) return 0;
        for (int j = 0; j < 2 * $outputs; j++) {
            const int k = i * 2 * $outputs + j;
            if (!(fabs(answers[j] - $expected[k]) <= $allowed[k])) return 0;
        }
    }
    return 1;
}
""")


class COptions(ExportOptions):
    name: str = Field(
        "model",
        min_length=1,
        max_length=_LONGEST_NAME,
        description="The prefix of the C functions' names, and an FMU's identifier.",
    )


def c_file(source: ExportSource, options: COptions) -> ExportedFile:
    name, precision = c_identifier(options.name), options.precision
    code, d = CSource(name), len(source.inputs)
    fields: dict[str, Any] = {"name": name, "inputs": d, "outputs": len(source.likelihoods)}
    has_fallback = any(posterior.has_fallback for posterior in source.state.posteriors)
    for kind, arguments in _ARGUMENTS.items():
        calls, stacks = [], [8 * d]
        # As in `Runtime`, only a point outside the bounds pays for what answers there.
        for where in ("inside", "anywhere") if has_fallback else ("anywhere",):
            xp = Tracer(d, np.dtype(precision).type)
            graph = require_few_numbers(
                source.graph(xp, kind, inside=where == "inside", noise=False)
            )
            stacks.append(code.function(f"{kind}_{where}", graph))
            calls.append(f"{name}_{kind}_{where}({arguments})")
        # A compiler that inlines both may keep their arrays side by side.
        fields |= {kind: "\n        || ".join(calls), f"{kind}_stack": f"about {sum(stacks):,}"}
    code.function("noise_anywhere", source.graph(Tracer(d, np.dtype(precision).type), "noise"))
    fields |= _checks(source, code, precision)
    facts = (f" * {key}: {_inert(value)}" for key, value in source.metadata.items())
    fields |= {"facts": "\n".join(facts), "constants": f"{code.array_bytes:,}"}
    return ExportedFile(_FILE.substitute(fields, code=code.text()).encode(), [])


def _checks(source: ExportSource, code: CSource, precision: Precision) -> dict[str, Any]:
    """Return the self-test: points near the data, across the bounds and beyond, with answers."""
    domain, likelihoods = source.domain.transformed, source.likelihoods
    x = source.test_points(_TRIED)
    beyond = x[-1] + (domain.high - x[-1] + domain.margin / 2) * (domain.tolerance > 0)
    x = np.vstack([x, beyond])
    *ours, inside = source.state.latent_runtime().run(x, precision=precision)
    at = [posterior.marginals(NUMPY, x) for posterior in source.state.posteriors]
    exact = np.hstack([one.mean for one in at]), np.hstack([one.variance for one in at])
    with np.errstate(all="ignore"):  # A point where an answer overflows is not kept.
        mean, variance = likelihoods.moments(NUMPY, *ours)
        expected = np.hstack([mean, variance])
        # The largest rounding error of each latent moment is carried through the link.
        of_mean, of_variance = (np.abs(a - b).max(axis=0) for a, b in zip(ours, exact, strict=True))
        by = likelihoods.moment_derivatives(NUMPY, *ours)
        rounding = np.hstack(
            [
                by.mean_by_mean * of_mean + by.mean_by_variance * of_variance,
                by.variance_by_mean * of_mean + by.variance_by_variance * of_variance,
            ]
        )
        allowed = _SHARE * np.hstack([np.sqrt(variance), variance])
        allowed += _ROUNDINGS * (np.abs(rounding) + np.spacing(np.abs(expected)))
    others = (*range(1, _CHECKED), *range(-_CHECKED - 1, 0))
    kept = [0, *(i for i in others if np.isfinite(allowed[i]).all())]
    arrays: dict[str, Any] = {"x": source.as_given(x), "inside": inside.astype(np.int32)}
    arrays |= {"expected": expected, "allowed": allowed}
    return {"points": len(kept)} | {key: code.array(one[kept]) for key, one in arrays.items()}


def c_identifier(name: str) -> str:
    """Make `name` a C identifier, by underscores and, if need be, a prefix."""
    plain = re.sub(r"[^A-Za-z0-9_]", "_", name)
    return plain if plain[0].isalpha() else f"model_{plain}"


def _inert(value: Any) -> str:
    """Return JSON in ASCII on one line, with nothing that ends a comment or starts a trigraph."""
    return json.dumps(value).replace("*", r"\u002a").replace("?", r"\u003f")
