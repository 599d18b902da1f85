"""A model as one C file. See docs/controllers.md."""

import json
import re
from string import Template
from typing import Any, get_args

import numpy as np

from distill.backends.c_emitter import CSource
from distill.backends.numpy_ops import NUMPY
from distill.backends.tracer import Tracer
from distill.errors import InvalidInput
from distill.exports.subject import File, Subject, require_few_numbers
from distill.records import brief, require_choice
from distill.runtime.graphs import GraphName, Precision
from distill.runtime.runner import Runtime

_LONGEST_NAME = 128
_TRIED, _CHECKED = 32, 2  # Points of each kind: those that rounding is measured at, and kept.
_ROUNDINGS = 10  # Times the largest that was seen, since each compiler rounds in its own way.
_TINY = 1e-300
_SHARE = 0.01  # Of the std and of the variance, which a check allows beyond that.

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
 * Both functions return 1 inside the bounds, and 0 outside, where the answer is a cautious one.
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
int ${name}_check(void);
#ifdef __cplusplus
}
#endif

typedef char ${name}_needs_a_double_of_64_bits[sizeof(double) >= 8 ? 1 : -1];

$source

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


def c_file(subject: Subject, name: str, precision: Precision) -> File:
    require_choice(precision, "precision", get_args(Precision))
    source, d = CSource(name := _identifier(name)), len(subject.box.inputs)
    fields: dict[str, Any] = {"name": name, "inputs": d, "outputs": len(subject.units.logs)}
    hands_over = any(posterior.hands_over for posterior in subject.posteriors)
    for kind, arguments in _ARGUMENTS.items():
        calls, stacks = [], [8 * d]
        # As in `Runtime`, only a point outside the bounds pays for what answers there.
        for where in ("inside", "anywhere") if hands_over else ("anywhere",):
            xp = Tracer(d, np.dtype(precision).type)
            graph = require_few_numbers(subject.graph(xp, kind, inside=where == "inside"))
            stacks.append(source.function(f"{kind}_{where}", graph))
            calls.append(f"{name}_{kind}_{where}({arguments})")
        # A compiler that inlines both may keep their arrays side by side.
        fields |= {kind: "\n        || ".join(calls), f"{kind}_stack": f"about {sum(stacks):,}"}
    fields |= _checks(subject, source, precision)
    facts = (f" * {key}: {_inert(value)}" for key, value in subject.facts.items())
    fields |= {"facts": "\n".join(facts), "constants": f"{source.array_bytes:,}"}
    return File(_FILE.substitute(fields, source=source.text()).encode(), [])


def _checks(subject: Subject, source: CSource, precision: Precision) -> dict[str, Any]:
    """Points near the data, across the bounds and beyond them, with what each should give."""
    box, x = subject.box, subject.points(_TRIED)
    x = np.vstack([x, x[-1] + (box.high - x[-1] + box.margin / 2) * (box.tolerance > 0)])
    *ours, inside = Runtime(subject.posteriors, box).run(x, precision=precision)
    at = [posterior.at(NUMPY, x) for posterior in subject.posteriors]
    exact = np.hstack([one.mean for one in at]), np.hstack([one.variance for one in at])
    with np.errstate(all="ignore"):  # A point where a log output overflows is not kept.
        moments = subject.units.moments(NUMPY, *ours)
        expected = np.hstack(moments)
        rounding = np.nan_to_num(
            expected - np.hstack(subject.units.moments(NUMPY, *exact)), posinf=0, neginf=0
        )
    allowed = _SHARE * np.hstack([np.sqrt(moments[1]), moments[1]])
    # A log output's rounding is in proportion to it.
    sizes = np.where(np.tile(subject.units.mask, 2), np.abs(expected), 1.0).clip(_TINY, 1 / _TINY)
    allowed += _ROUNDINGS * (
        sizes * np.abs(rounding / sizes).max(axis=0) + np.spacing(np.abs(expected))
    )
    kept = [
        0,
        *(
            i
            for i in (*range(1, _CHECKED), *range(-_CHECKED - 1, 0))
            if np.isfinite(allowed[i]).all()
        ),
    ]
    arrays: dict[str, Any] = {"x": subject.as_given(x), "inside": inside.astype(np.int32)}
    arrays |= {"expected": expected, "allowed": allowed}
    return {"points": len(kept)} | {key: source.array(one[kept]) for key, one in arrays.items()}


def _identifier(name: object) -> str:
    """With an underscore for what C does not allow, and a letter first."""
    if not isinstance(name, str) or not 0 < len(name) <= _LONGEST_NAME:
        raise InvalidInput(f"name: expected 1 to {_LONGEST_NAME} characters, got {brief(name)}")
    plain = re.sub(r"[^A-Za-z0-9_]", "_", name)
    return plain if plain[0].isalpha() else f"model_{plain}"


def _inert(value: Any) -> str:
    """JSON in ASCII on one line, with nothing that ends a comment or starts a trigraph."""
    return json.dumps(value).replace("*", r"\u002a").replace("?", r"\u003f")
