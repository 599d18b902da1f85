"""The model file. It holds numbers and JSON only; graphs are rebuilt from them on every load."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from distill import limits
from distill.backends.ops import Floats
from distill.data.inputs import Input, Inputs, require_distinct
from distill.errors import InvalidInput
from distill.formats import container
from distill.formats.container import Arrays, BadFile
from distill.gp.prior import OutputScaling, Prior
from distill.gp.process import GP, Inducing, Rows
from distill.options import Activation, Options
from distill.pipeline.distillation import Distillation, Observations, Student
from distill.posterior.base import LastLayer
from distill.posterior.blend import Blend, Comparison
from distill.posterior.box import Box
from distill.posterior.embedding import Embedding
from distill.posterior.kernel import KernelPosterior
from distill.posterior.layers import Layer
from distill.posterior.linear import LinearPosterior
from distill.posterior.neural import FIRST_LOADING, NeuralPosterior
from distill.posterior.proximity import Proximity
from distill.records import NonNegative, Record
from distill.report.fidelity import Fidelity

FORMAT, VERSION = "gp-distill model", 2

_Tensors = dict[str, NDArray[Any]]


class _Network(Record):
    embedding: Embedding
    depth: int = Field(ge=1, le=64)
    activation: Activation
    smoothness: float
    output: OutputScaling


class _Comparison(Record):
    embedding: Embedding
    depth: int = Field(ge=1, le=64)
    activation: Activation
    noise_variance: NonNegative


class _Output(Record):
    name: str
    prior: Prior
    noise_variance: NonNegative
    fitted_noise: NonNegative | None = None  # Version 1 does not say.
    teacher: Literal["rows", "inducing"]
    jitter: NonNegative
    network: _Network | None
    comparison: _Comparison | None = None


class _Manifest(Record):
    inputs: tuple[Input, ...]
    outputs: tuple[_Output, ...] = Field(min_length=1, max_length=limits.OUTPUTS)
    distilled: int = Field(ge=0)
    options: Options
    fidelity: Fidelity


def dumps(model: Distillation, observations: Observations) -> bytes:
    tensors: _Tensors = {"bounds": model.box.bounds, **observations.arrays()}
    outputs = []
    for i, name in enumerate(model.output_names):
        gp, student = model.teachers[i], model.students[i]
        own = _teacher_tensors(gp) | _student_tensors(student)
        tensors |= {f"{i}/{key}": array for key, array in own.items()}
        outputs.append(_describe(name, gp, student))
    manifest = _Manifest(
        inputs=model.box.inputs.items,
        outputs=tuple(outputs),
        distilled=model.distilled,
        options=model.options,
        fidelity=model.fidelity,
    )
    return container.pack(FORMAT, VERSION, manifest.model_dump(mode="json"), tensors)


def loads(data: bytes) -> tuple[Distillation, Observations]:
    content, arrays = container.unpack(data, FORMAT, VERSION)
    try:
        return _read(_Manifest.parse(content, "manifest"), arrays), Observations.from_arrays(arrays)
    except BadFile:
        raise
    except InvalidInput as error:
        raise BadFile(f"the model file is not valid: {error}") from None


def _describe(name: str, gp: GP, student: Student) -> _Output:
    network = comparison = None
    if isinstance(student, Blend):
        inner = student.inner
        network = _Network(
            embedding=inner.embedding,
            depth=len(inner.hidden),
            activation=inner.activation,
            smoothness=inner.smoothness,
            output=inner.output,
        )
    elif isinstance(student, Comparison):
        comparison = _Comparison(
            embedding=student.inner.embedding,
            depth=len(student.inner.hidden),
            activation=student.inner.activation,
            noise_variance=student.inner.noise_variance,
        )
    return _Output(
        name=name,
        prior=gp.prior,
        noise_variance=gp.noise_variance,
        fitted_noise=gp.fitted_noise,
        teacher="rows" if isinstance(gp.data, Rows) else "inducing",
        jitter=0.0 if isinstance(gp.data, Rows) else gp.data.jitter,
        network=network,
        comparison=comparison,
    )


def _teacher_tensors(gp: GP) -> _Tensors:
    data = gp.data
    if isinstance(data, Rows):
        return {"teacher/x": data.x, "teacher/y": data.y, "teacher/noise": data.noise}
    return {"teacher/x": data.x, "teacher/mean": data.mean, "teacher/covariance": data.covariance}


def _student_tensors(student: Student) -> _Tensors:
    if isinstance(student, KernelPosterior):
        names = ("points", "noise", "whitener", "weights", "factor")
        return {f"kernel/{name}": getattr(student, name) for name in names}
    tensors = _student_tensors(student.outer)
    if isinstance(student, Comparison):
        tensors |= {f"network/{key}": array for key, array in vars(student.inner.weights).items()}
        return tensors | _layer_tensors(student.inner.hidden)
    tensors["network/closeness"] = student.inner.closeness
    tensors |= {f"network/{key}": array for key, array in student.inner.proximity._asdict().items()}
    return tensors | _layer_tensors((*student.inner.hidden, student.inner.head))


def _layer_tensors(layers: Sequence[Layer]) -> _Tensors:
    """Networks are trained in float32, so this loses nothing."""
    return {
        f"network/{i}/{key}": array.astype(np.float32)
        for i, layer in enumerate(layers)
        for key, array in layer._asdict().items()
    }


def _read(manifest: _Manifest, arrays: Arrays) -> Distillation:
    inputs = Inputs(manifest.inputs)
    box = Box(inputs, arrays.take("bounds", len(inputs), 2))
    levels = all(list(box.bounds[i]) == [0, inputs.level_counts[i] - 1] for i in inputs.categorical)
    _require(levels and bool((box.low <= box.high).all()), "bounds")
    names = tuple(output.name for output in manifest.outputs)
    require_distinct(names, "outputs")
    _require(names == tuple(output.name for output in manifest.fidelity.outputs), "report")
    teachers, students = [], []
    for i, output in enumerate(manifest.outputs):
        prior = output.prior.resolve(inputs, f"outputs[{i}].prior")
        data = _read_teacher(output, inputs, arrays, f"{i}/teacher")
        teachers.append(GP(prior, data, output.noise_variance, output.fitted_noise))
        students.append(_read_student(output, prior, box, arrays, str(i)))
    return Distillation(
        box,
        names,
        tuple(teachers),
        tuple(students),
        manifest.distilled,
        manifest.options,
        manifest.fidelity,
    )


def _read_teacher(output: _Output, inputs: Inputs, arrays: Arrays, at: str) -> Rows | Inducing:
    x = _points(arrays, f"{at}/x", inputs)
    n = len(x)
    if output.teacher == "rows":
        return Rows(x, arrays.take(f"{at}/y", n), _variances(arrays, f"{at}/noise", n))
    mean, covariance = arrays.take(f"{at}/mean", n), arrays.take(f"{at}/covariance", n, n)
    return Inducing(x, mean, covariance, output.jitter)


def _read_student(output: _Output, prior: Prior, box: Box, arrays: Arrays, at: str) -> Student:
    kernel, at = _read_kernel(prior, box.inputs, arrays, f"{at}/kernel"), f"{at}/network"
    if output.network:
        _require(not output.comparison, at)
        return Blend(_read_network(output.network, box.inputs, arrays, at), kernel, box)
    if output.comparison:
        return Comparison(_read_comparison(output.comparison, box.inputs, arrays, at), kernel, box)
    return kernel


def _read_kernel(prior: Prior, inputs: Inputs, arrays: Arrays, at: str) -> KernelPosterior:
    points = _points(arrays, f"{at}/points", inputs)
    m = len(points)
    whitener = arrays.take(f"{at}/whitener", m, m)
    _require(not np.tril(whitener, -1).any(), f"{at}/whitener")
    return KernelPosterior(
        prior,
        points,
        _variances(arrays, f"{at}/noise", m),
        whitener,
        arrays.take(f"{at}/weights", m),
        arrays.take(f"{at}/factor", m, None),
    )


def _read_network(network: _Network, inputs: Inputs, arrays: Arrays, at: str) -> NeuralPosterior:
    embedding = network.embedding
    _require(embedding.fits(inputs) and network.smoothness in (0.5, 1.5, 2.5), at)
    e = embedding.width
    centres = arrays.take(f"{at}/centres", None, e)
    proximity = Proximity(
        arrays.take(f"{at}/metric", e),
        centres,
        arrays.take(f"{at}/log_stretch", len(centres), e),
        arrays.take(f"{at}/log_softness", len(centres), 1),
        arrays.take(f"{at}/log_mix", len(centres), None),
    )
    _require(proximity.log_mix.size > 0, f"{at}/log_mix")
    layers = _read_layers(e + proximity.width, network.depth + 1, arrays, at)
    _require(len(layers[-1].bias) > FIRST_LOADING, f"{at}/{network.depth}/weight")
    return NeuralPosterior(
        embedding,
        proximity,
        layers[:-1],
        network.activation,
        layers[-1],
        arrays.take(f"{at}/closeness", e),
        network.smoothness,
        network.output,
    )


def _read_comparison(
    network: _Comparison, inputs: Inputs, arrays: Arrays, at: str
) -> LinearPosterior:
    _require(network.embedding.fits(inputs), at)
    hidden = _read_layers(network.embedding.width, network.depth, arrays, at)
    m = len(hidden[-1].bias) + 1
    weights = LastLayer(arrays.take(f"{at}/mean", m), arrays.take(f"{at}/factor", m, m))
    return LinearPosterior(
        network.embedding, hidden, network.activation, weights, network.noise_variance
    )


def _read_layers(width: int, count: int, arrays: Arrays, at: str) -> tuple[Layer, ...]:
    layers = []
    for i in range(count):
        weight = arrays.take(f"{at}/{i}/weight", width, None)
        width = weight.shape[1]
        _require(width > 0, f"{at}/{i}/weight")
        layers.append(Layer(weight, arrays.take(f"{at}/{i}/bias", width)))
    return tuple(layers)


def _points(arrays: Arrays, name: str, inputs: Inputs) -> Floats:
    x = arrays.take(name, None, len(inputs))
    _require(len(x) > 0 and has_known_levels(x, inputs), name)
    return x


def has_known_levels(x: Floats, inputs: Inputs) -> bool:
    return all(np.isin(x[:, i], range(inputs.level_counts[i])).all() for i in inputs.categorical)


def _variances(arrays: Arrays, name: str, count: int) -> Floats:
    values = arrays.take(name, count)
    _require(bool((values >= 0).all()), name)
    return values


def _require(condition: bool, part: str) -> None:
    if not condition:
        raise BadFile(f"the model file is not valid: its {part!r} does not fit the rest")
