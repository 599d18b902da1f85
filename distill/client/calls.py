"""The `Client`, which has one method for each route of the service."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, Unpack

import numpy as np

from distill.backends.ops import Floats
from distill.client.answers import (
    Job,
    Observed,
    ServedPrediction,
    ServedSuggestion,
    cancel_job,
    issue_warnings,
    parse_job,
    parse_observed,
    read_job,
)
from distill.client.transport import Transport, dumps, idempotency_header, route, without_none
from distill.data.dataset import Dataset
from distill.data.frames import is_frame
from distill.data.inputs import Input, Inputs
from distill.data.levels import Levels
from distill.data.outputs import in_output_order
from distill.domain.bounds import parse_bounds
from distill.errors import DistillError, InvalidInput
from distill.exports.exporters import exporter_for
from distill.formats.files import FilePath
from distill.likelihoods.outputs import Likelihoods
from distill.model import Model
from distill.optimize.problem import AcquisitionName
from distill.options import OptionArguments
from distill.pipeline.repeats import Repeats
from distill.pipeline.results import ReadingArguments, as_file, require_no_table_keywords
from distill.predictor import OutOfDomain
from distill.runtime.graphs import GraphName, Precision
from distill.teachers.any_posterior import AnyPosterior
from distill.teachers.spec import parse_spec


class _TableArguments(OptionArguments, total=False):
    """The keywords of `Client.distill`: the training options, and those of `distill.read_table`."""

    inputs: str | Sequence[str]
    target: str | Sequence[str]
    ignore: str | Sequence[str]
    categorical: str | Sequence[str]
    keep: str | Sequence[str]
    log: str | Sequence[str]
    integer: str | Sequence[str]
    binary: str | Sequence[str]
    noise_variance: str | Sequence[str]
    noise_std: str | Sequence[str]
    missing: Sequence[str | float]
    decimal: str
    sheet: str
    encoding: str
    skip_rows: int


_TABLE_KEYWORDS = _TableArguments.__optional_keys__ - OptionArguments.__optional_keys__


class Client:
    """A client of a gp-distill service. Threads may share one.

    A request that the service refuses raises a `DistillError` with the service's `code`.

    Args:
        url: the service's address. The default is `DISTILL_URL`, or else http://127.0.0.1:8000.
        token: the bearer token. The default is `DISTILL_TOKEN`.
        timeout: how many seconds to wait for an answer.
        retries: how many times to retry a request while the service is unreachable or busy. Only
            reads, and writes under an idempotency key, are retried.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        timeout: float = 300,
        retries: int = 3,
    ) -> None:
        url = (os.environ.get("DISTILL_URL") or "http://127.0.0.1:8000") if url is None else url
        token = os.environ.get("DISTILL_TOKEN", "") if token is None else token
        self._http = Transport(url, token.strip(), timeout=timeout, retries=retries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the client's connections."""
        self._http.close()

    def distill(
        self,
        source: Any,
        name: str,
        *,
        bounds: Any = None,
        activate: bool = True,
        replace: bool = False,
        idempotency_key: str | None = None,
        **keywords: Unpack[_TableArguments],
    ) -> Job:
        """Queue a job that distils a `Dataset`, a GP spec, or the file of a table or a spec.

        `keywords` are the options of `distill.train` and, for a table, those of `read_table`. If
        the model `name` has observations, the request is refused unless `replace` is true, because
        the new version would not include them.
        """
        options = {key: value for key, value in keywords.items() if key not in _TABLE_KEYWORDS}
        table = {key: value for key, value in keywords.items() if key in _TABLE_KEYWORDS}
        headers = idempotency_header(idempotency_key)
        bounds = _plain_bounds(bounds, source)
        settings = {"bounds": bounds, "options": options, "activate": activate, "replace": replace}
        if isinstance(source, str | os.PathLike):
            form = {key: _form_values(value) for key, value in table.items() if value is not None}
            form |= {key: [dumps(value).decode()] for key, value in settings.items()}
            answer = self._http.send_file(
                "/distill", source, data={"name": name, **form}, headers=headers
            )
            return parse_job(self._http, answer)
        if table:
            raise InvalidInput(f"{', '.join(table)}: can be given only with the path of a table")
        if isinstance(source, AnyPosterior):
            raise InvalidInput(
                "a posterior runs only in this process, so the service cannot distil it; "
                "`train` it here, then `upload` the model"
            )
        document = (
            {"dataset": _dataset_document(source)}
            if isinstance(source, Dataset)
            else {"gp": source}
        )
        body = {"name": name, **document, **settings}
        job = parse_job(self._http, self._http.call("POST", "/distill", body, headers=headers))
        if isinstance(source, Dataset):  # The service cannot know what `read_table` left out.
            issue_warnings([message for message in source.warnings if message not in job.warnings])
        return job

    def job(self, job_id: str, *, wait: float = 0) -> Job:
        """Return a job, as soon as it has ended or `wait` seconds have passed."""
        return read_job(self._http, job_id, wait)

    def jobs(self, *, name: str | None = None, state: str | None = None) -> list[Job]:
        """List the jobs, newest first, optionally only those of one model or in one state."""
        found = self._http.pages("/jobs", "jobs", name=name, state=state)
        return [parse_job(self._http, job) for job in found]

    def cancel(self, job_id: str) -> Job:
        """Cancel a job, so that it publishes nothing."""
        return cancel_job(self._http, job_id)

    def predict(
        self,
        name: str,
        x: Any,
        *,
        version: int | None = None,
        variance: bool = True,
        gradient: bool = False,
        covariance: bool = False,
        precision: Precision = "float32",
        out_of_domain: OutOfDomain = "flag",
    ) -> ServedPrediction:
        """Predict with a served model. The keywords are those of `Model.predict`."""
        body = self._points_body(name, x, version) | {
            "variance": variance,
            "gradient": gradient,
            "covariance": covariance,
            "precision": precision,
            "out_of_domain": out_of_domain,
        }
        answer = self._http.call("POST", "/predict", body, retryable=True)
        names = ["mean", "variance", "noise_variance", "in_domain"]
        if gradient:
            names += ["mean_gradient", "variance_gradient"]
        if covariance:
            names.append("covariance")
        arrays: dict[str, Any] = {
            key: None if answer[key] is None else np.array(answer[key]) for key in names
        }
        if "likelihoods" in answer:
            arrays["_likelihoods"] = Likelihoods.parse(answer["likelihoods"])
        if "latent" in answer:
            arrays["_latent"] = list(np.array(answer["latent"]))
        return ServedPrediction(**arrays, model=answer["model"], version=answer["version"])

    def sample(
        self, name: str, x: Any, *, count: int = 1, seed: int = 0, version: int | None = None
    ) -> Floats:
        """Draw from a served model's latent function, count x N x p, as `Model.sample` does."""
        body = self._points_body(name, x, version) | {"count": count, "seed": seed}
        return np.array(self._http.call("POST", "/sample", body, retryable=True)["samples"])

    def suggest(
        self,
        name: str,
        *,
        minimize: str | Sequence[str] | None = None,
        maximize: str | Sequence[str] | None = None,
        constraints: Mapping[str, Sequence[float | None]] | None = None,
        count: int = 1,
        pending: Any = None,
        fixed: Mapping[str, Any] | None = None,
        candidates: Any = None,
        acquisition: AcquisitionName = "ei",
        seed: int = 0,
        version: int | None = None,
    ) -> ServedSuggestion:
        """Suggest where to measure next. The keywords are those of `Model.suggest`."""
        if isinstance(constraints, Mapping):
            constraints = {key: _open_ended(ends) for key, ends in constraints.items()}
        body = {
            "model": name,
            "version": version,
            "minimize": minimize,
            "maximize": maximize,
            "constraints": constraints,
            "count": count,
            "pending": self._plain_points(name, pending, version),
            "fixed": fixed,
            "candidates": self._plain_points(name, candidates, version),
            "acquisition": acquisition,
            "seed": seed,
        }
        answer = self._http.call("POST", "/suggest", body, retryable=True)
        return ServedSuggestion(
            x=answer["x"],
            mean=np.array(answer["mean"]),
            variance=np.array(answer["variance"]),
            feasibility=np.array(answer["feasibility"]),
            model=name,
            version=answer["version"],
        )

    def observe(
        self,
        name: str,
        x: Any,
        y: Any = None,
        *,
        noise_variance: Any = None,
        noise_std: Any = None,
        repeats: Repeats = "skip",
        base_version: int | None = None,
        idempotency_key: str | None = None,
        **reading: Unpack[ReadingArguments],
    ) -> Observed:
        """Condition the serving version on new measurements, and serve the result as a new version.

        The arguments are those of `Model.observe`. With `base_version`, the request is refused
        unless that version is the serving one.
        """
        headers = idempotency_header(idempotency_key)
        settings = {"repeats": repeats, "base_version": base_version}
        if y is None and (is_frame(x) or isinstance(x, str | os.PathLike)):
            noises = {"noise_variance": noise_variance, "noise_std": noise_std}
            form = without_none({"model": name, **settings, **noises, **reading})
            data = {key: _form_values(value) for key, value in form.items()}
            if is_frame(x):
                files = {"file": ("x", as_file(x))}
                answer = self._http.call(
                    "POST", "/observe", files=files, data=data, headers=headers
                )
            else:
                answer = self._http.send_file("/observe", x, data=data, headers=headers)
        else:
            require_no_table_keywords(noise_std, reading)
            values = {"y": y, "noise_variance": noise_variance}
            for field, value in values.items():
                # JSON would lose the labels of a data frame or of its row.
                if hasattr(value, "to_dict"):
                    values[field] = in_output_order(value, self.model(name)["outputs"], field)
            body = self._points_body(name, x) | values | settings
            answer = self._http.call("POST", "/observe", body, headers=headers)
        issue_warnings(answer["warnings"])
        return parse_observed(self._http, answer)

    def rows(self, name: str, *, version: int | None = None) -> dict[str, list[Any]]:
        """Return a served model's rows with their ids, as `Model.rows` does."""
        answer = self._http.call("GET", route("models", name, "rows"), params={"version": version})
        return {key: answer[key] for key in ("id", "x", "y", "noise_variance")}

    def redistill(
        self,
        name: str,
        *,
        refit: bool | None = None,
        forget: Sequence[int] | None = None,
        confirm: Sequence[int] | None = None,
        bounds: Any = None,
        **options: Unpack[OptionArguments],
    ) -> Job:
        """Queue a job that distils the serving version again, as `Model.redistill` does."""
        if _is_array_like(bounds):
            bounds = _bounds_by_name(bounds, self._inputs(name, None))
        body: dict[str, Any] = {"refit": refit, "forget": forget, "confirm": confirm}
        body |= {"bounds": bounds, "options": options}
        path = route("models", name, "redistill")
        return parse_job(
            self._http, self._http.call("POST", path, body, headers=idempotency_header(None))
        )

    def models(self) -> list[dict[str, Any]]:
        """List the descriptions of all models, sorted by name."""
        return list(self._http.pages("/models", "models"))

    def model(self, name: str, *, version: int | None = None) -> dict[str, Any]:
        """Describe a model: its inputs, outputs, bounds, fidelity, `version` and `versions`."""
        answer = self._http.call("GET", route("models", name), params={"version": version})
        # Reading `versions` raises `unexpected_answer` if another program gave the answer.
        return {**answer, "versions": answer["versions"]}

    def versions(self, name: str) -> list[dict[str, Any]]:
        """List a model's versions, newest first, each with its origin and its parent."""
        return list(self._http.pages(route("models", name, "versions"), "versions"))

    def serve(self, name: str, version: int) -> None:
        """Make `version` the serving one, to roll back or forward."""
        self._http.call("PUT", route("models", name, "serving"), {"version": version})

    def delete(self, name: str) -> None:
        """Erase a model with all its versions, and cancel its jobs."""
        self._http.call("DELETE", route("models", name))

    def delete_version(self, name: str, version: int) -> None:
        """Delete one version, which must not be the serving one."""
        self._http.call("DELETE", route("models", name, "versions", version))

    def download(self, name: str, *, version: int | None = None) -> Model:
        """Download a version, by default the serving one, as a local `Model`."""
        file = self._http.fetch(route("models", name, "file"), version=version)
        return Model.from_bytes(file.content)

    def download_export(
        self, name: str, format: str, *, version: int | None = None, **options: Any
    ) -> bytes:
        """Return the bytes of a version's file in any `format`, as `Model.export` writes it."""
        path = route("models", name, exporter_for(format).format)
        file = self._http.fetch(path, version=version, **options)
        issue_warnings(file.warnings)
        return file.content

    def download_onnx(
        self,
        name: str,
        *,
        graph: GraphName = "predict",
        precision: Precision = "float32",
        dtype: Precision = "float64",
        levels: Levels | None = None,
        version: int | None = None,
    ) -> bytes:
        """Return the bytes of a version's ONNX file."""
        options = {"graph": graph, "precision": precision, "dtype": dtype, "levels": levels}
        return self.download_export(name, "onnx", version=version, **options)

    def download_c(
        self,
        name: str,
        *,
        precision: Precision = "float32",
        levels: Levels | None = None,
        version: int | None = None,
    ) -> bytes:
        """Return the bytes of a version's C file, whose functions start with the model's name."""
        return self.download_export(name, "c", version=version, precision=precision, levels=levels)

    def upload(
        self, model: Model | FilePath, name: str, *, activate: bool = True, replace: bool = False
    ) -> int:
        """Add a model, or a model file, as a new version of `name`, and return its number.

        A model that lacks the serving version's observations is refused, unless `replace` is true.
        """
        path = route("models", name, "file")
        params = {"activate": activate, "replace": replace}
        if isinstance(model, Model):
            answer = self._http.call("POST", path, content=model.to_bytes(), params=params)
        else:
            answer = self._http.send_file(path, model, params=params)
        return int(answer["version"])

    def ready(self) -> bool:
        """Return whether the service and its database answer. The request is not retried."""
        try:
            return bool(self._http.call("GET", "/ready", retryable=False)["ready"])
        except DistillError as error:
            if error.code in ("unreachable", "timeout", "database_unavailable"):
                return False
            raise

    def _points_body(self, name: str, x: Any, version: int | None = None) -> dict[str, Any]:
        """Return the fields of a request about the points `x`."""
        return {"model": name, "x": self._plain_points(name, x, version), "version": version}

    def _plain_points(self, name: str, x: Any, version: int | None) -> Any:
        """Convert a data frame, or a row of one, to rows in the order of the model's inputs.

        JSON would lose their labels, so they are matched here, as a local model matches them.
        """
        if hasattr(x, "columns") or hasattr(x, "to_dict"):
            inputs = self._inputs(name, version)
            return inputs.decode(inputs.encode(x))
        return x

    def _inputs(self, name: str, version: int | None) -> Inputs:
        """Fetch a model's inputs from `/v2`, which a token that may only predict can read too."""
        path = route("v2", "models", name)
        if version is not None:
            path += route("versions", version)
        columns = self._http.call("GET", path)["columns"]
        return Inputs(tuple(Input.parse(column, "columns") for column in columns))


def _is_array_like(bounds: Any) -> bool:
    """Return whether `bounds` is an array, a tensor or SciPy's `Bounds`."""
    return hasattr(bounds, "tolist") or hasattr(bounds, "lb")


def _plain_bounds(bounds: Any, source: Any) -> Any:
    """Convert array-like bounds to `{input: [low, high]}`, and leave others as they are.

    The type of an array decides how `train` reads its axes, and JSON would lose that type.
    """
    if not _is_array_like(bounds):
        return bounds
    if isinstance(source, str | os.PathLike):
        raise InvalidInput("bounds: with a file, give {input: [low, high]}, or a list of pairs")
    inputs = source.inputs if isinstance(source, Dataset) else parse_spec(source).inputs
    return _bounds_by_name(bounds, inputs)


def _bounds_by_name(bounds: Any, inputs: Inputs) -> dict[str, list[float | None]]:
    return {
        name: [None if np.isnan(end) else end for end in ends]
        for name, ends in zip(inputs.names, parse_bounds(bounds, inputs).tolist(), strict=True)
        if not np.isnan(ends).all()
    }


def _open_ended(ends: Any) -> Any:
    """Replace a constraint's infinite ends by None, since JSON has no infinity."""
    if not isinstance(ends, Iterable) or isinstance(ends, str):
        return ends
    return [None if end == (np.inf if i else -np.inf) else end for i, end in enumerate(ends)]


def _form_values(value: Any) -> list[str]:
    """Return the strings of a repeatable form field. An empty list is sent as one blank field."""
    several = isinstance(value, Iterable) and not isinstance(value, str)
    return [str(item) for item in (value if several else [value])] or [""]


def _dataset_document(dataset: Dataset) -> dict[str, Any]:
    """Return the `dataset` field of POST /distill."""
    inputs = dataset.inputs
    columns = (*dataset.input_names, *dataset.output_names)
    document = {
        "x": inputs.decode(dataset.x) if inputs.categorical else dataset.x,
        "y": dataset.y,
        "noise_variance": dataset.noise_variance,
        "input_names": dataset.input_names,
        "output_names": dataset.output_names,
        "categories": {item.name: item.levels for item in inputs.items if item.levels},
        "dates": [item.name for item in inputs.items if item.date],
        "log": dataset.log if dataset.states_log else None,
        "binary": dataset.binary or None,
        "integer": dataset.integer or None,
        # The service checks the rows again, and reads later tables as this one was read.
        "keep": [name for name in columns if name in dataset.reading.kept],
        "reading": dataset.reading.model_dump(mode="json"),
        "doubts": dataset.doubts,
    }
    return without_none(document)
