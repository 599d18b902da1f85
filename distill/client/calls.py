"""One method for each route of the service."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any, Self, Unpack

import numpy as np

from distill.backends.ops import Floats
from distill.client.answers import (
    Job,
    Observed,
    ServedPrediction,
    ServedSuggestion,
    announce,
    cancel_job,
    job_from,
    read_job,
)
from distill.client.transport import Transport, dumps, keyed, route, without_none
from distill.data.dataset import Dataset
from distill.data.frames import is_frame
from distill.data.inputs import Input, Inputs
from distill.data.levels import Levels
from distill.data.outputs import in_output_order
from distill.domain.bounds import parse_bounds
from distill.errors import DistillError, InvalidInput
from distill.formats.files import FilePath
from distill.model import Model, OutOfDomain
from distill.optimize.problem import AcquisitionName
from distill.options import OptionArguments
from distill.pipeline.repeats import Repeats
from distill.pipeline.results import ReadingArguments, as_file, require_no_table_keywords
from distill.prediction import Prediction
from distill.runtime.graphs import GraphName, Precision
from distill.teachers.any_posterior import AnyPosterior
from distill.teachers.spec import parse_spec


class _TableArguments(OptionArguments, total=False):
    """Options, and the keywords of `distill.read_table`."""

    inputs: str | Sequence[str]
    target: str | Sequence[str]
    ignore: str | Sequence[str]
    categorical: str | Sequence[str]
    keep: str | Sequence[str]
    log: str | Sequence[str]
    integer: str | Sequence[str]
    noise_variance: str | Sequence[str]
    noise_std: str | Sequence[str]
    missing: Sequence[str | float]
    decimal: str
    sheet: str
    encoding: str
    skip_rows: int


_TABLE_KEYWORDS = _TableArguments.__optional_keys__ - OptionArguments.__optional_keys__


class Client:
    """Every refusal is a `DistillError` with the server's `code`. Threads may share a client.

    Args:
        url: by default the environment's `DISTILL_URL`, else http://127.0.0.1:8000.
        token: by default the environment's `DISTILL_TOKEN`.
        timeout: the seconds to wait for an answer.
        retries: how often to repeat a request when the service is unreachable or busy. Only
            what is safe is repeated: reading, and writing under an idempotency key.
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
        """Queue a `Dataset`, a GP spec, or the path of a table or a spec.

        `keywords` are the options of `distill.train` and, for a table, those of `read_table`.
        A model that has observations is refused, unless `replace` allows leaving them behind.
        """
        options = {key: value for key, value in keywords.items() if key not in _TABLE_KEYWORDS}
        table = {key: value for key, value in keywords.items() if key in _TABLE_KEYWORDS}
        headers, bounds = keyed(idempotency_key), _plain_bounds(bounds, source)
        order = {"bounds": bounds, "options": options, "activate": activate, "replace": replace}
        if isinstance(source, str | os.PathLike):
            form = {key: _form_values(value) for key, value in table.items() if value is not None}
            form |= {key: [dumps(value).decode()] for key, value in order.items()}
            answer = self._http.send_file(
                "/distill", source, data={"name": name, **form}, headers=headers
            )
            return job_from(self._http, answer)
        if table:
            raise InvalidInput(f"{', '.join(table)}: only for the path of a table")
        if isinstance(source, AnyPosterior):
            raise InvalidInput("a posterior runs only in this process: `train` it, then `upload`")
        given = {"dataset": _dataset(source)} if isinstance(source, Dataset) else {"gp": source}
        body = {"name": name, **given, **order}
        job = job_from(self._http, self._http.call("POST", "/distill", body, headers=headers))
        if isinstance(source, Dataset):  # The service cannot know what `read_table` left out.
            announce([message for message in source.warnings if message not in job.warnings])
        return job

    def job(self, job_id: str, *, wait: float = 0) -> Job:
        """A job, as soon as it has ended or `wait` seconds have passed."""
        return read_job(self._http, job_id, wait)

    def jobs(self, *, name: str | None = None, state: str | None = None) -> list[Job]:
        """Newest first."""
        found = self._http.pages("/jobs", "jobs", name=name, state=state)
        return [job_from(self._http, job) for job in found]

    def cancel(self, job_id: str) -> Job:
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
        """As `Model.predict`."""
        body = self._at(name, x, version) | {"gradient": gradient, "covariance": covariance}
        body |= {"precision": precision, "out_of_domain": out_of_domain}
        if not variance:  # Otherwise left out, for a service that is older than the field.
            body["variance"] = False
        answer = self._http.call("POST", "/predict", body, safe=True)
        names = (item.name for item in fields(Prediction) if item.name in answer)
        arrays: dict[str, Any] = {
            key: None if answer[key] is None else np.array(answer[key]) for key in names
        }
        logs = np.array(answer["log"]) if "log" in answer else None
        return ServedPrediction(
            **arrays, _logs=logs, model=answer["model"], version=answer["version"]
        )

    def sample(
        self, name: str, x: Any, *, count: int = 1, seed: int = 0, version: int | None = None
    ) -> Floats:
        """As `Model.sample`."""
        body = self._at(name, x, version) | {"count": count, "seed": seed}
        return np.array(self._http.call("POST", "/sample", body, safe=True)["samples"])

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
        """As `Model.suggest`."""
        body = {key: value for key, value in locals().items() if key not in ("self", "name")}
        body |= {key: self._at(name, body[key], version)["x"] for key in ("pending", "candidates")}
        if isinstance(constraints, Mapping):
            body["constraints"] = {key: _open_ended(ends) for key, ends in constraints.items()}
        answer = self._http.call("POST", "/suggest", {"model": name, **body}, safe=True)
        arrays = (np.array(answer[key]) for key in ("mean", "variance", "feasibility"))
        return ServedSuggestion(answer["x"], *arrays, model=name, version=answer["version"])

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
        """As `Model.observe`, in a new version; with `base_version`, only if that one serves."""
        values, headers = {"y": y, "noise_variance": noise_variance}, keyed(idempotency_key)
        order = {"repeats": repeats, "base_version": base_version}
        if y is None and (is_frame(x) or isinstance(x, str | os.PathLike)):
            noises = {"noise_variance": noise_variance, "noise_std": noise_std}
            form = without_none({"model": name, **order, **noises, **reading})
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
            for field, value in values.items():
                # JSON would lose the labels of a data frame or of its row.
                if hasattr(value, "to_dict"):
                    values[field] = in_output_order(value, self.model(name)["outputs"], field)
            body = self._at(name, x) | values | order
            answer = self._http.call("POST", "/observe", body, headers=headers)
        announce(answer["warnings"])
        if job := answer["redistillation"]:
            answer["redistillation"] = job_from(self._http, job)
        answer["surprise"] = np.array(answer["surprise"] or np.empty((0, 0)), float)
        names = (item.name for item in fields(Observed) if item.name in answer)
        return Observed(**{key: answer[key] for key in names})

    def rows(self, name: str, *, version: int | None = None) -> dict[str, list[Any]]:
        """As `Model.rows`."""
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
        """Queue what `Model.redistill` does, for the serving version."""
        if hasattr(bounds, "tolist") or hasattr(bounds, "lb"):
            bounds = _stated_bounds(bounds, self._inputs(name, None))
        body: dict[str, Any] = {"refit": refit, "forget": forget, "confirm": confirm}
        body |= {"bounds": bounds, "options": options}
        path = route("models", name, "redistill")
        return job_from(self._http, self._http.call("POST", path, body, headers=keyed(None)))

    def models(self) -> list[dict[str, Any]]:
        return list(self._http.pages("/models", "models"))

    def model(self, name: str, *, version: int | None = None) -> dict[str, Any]:
        """A model's inputs, outputs, bounds, fidelity, serving `version` and `versions`."""
        answer = self._http.call("GET", route("models", name), params={"version": version})
        return {**answer, "versions": answer["versions"]}  # Which another program's answer lacks.

    def versions(self, name: str) -> list[dict[str, Any]]:
        """Where each version came from, newest first."""
        return list(self._http.pages(route("models", name, "versions"), "versions"))

    def serve(self, name: str, version: int) -> None:
        """Roll back or forward."""
        self._http.call("PUT", route("models", name, "serving"), {"version": version})

    def delete(self, name: str) -> None:
        self._http.call("DELETE", route("models", name))

    def delete_version(self, name: str, version: int) -> None:
        self._http.call("DELETE", route("models", name, "versions", version))

    def download(self, name: str, *, version: int | None = None) -> Model:
        file = self._http.fetch(route("models", name, "file"), version=version)
        return Model.from_bytes(file.content)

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
        path, single = route("models", name, "onnx"), None if dtype == "float64" else dtype
        file = self._http.fetch(
            path, graph=graph, precision=precision, dtype=single, levels=levels, version=version
        )
        announce(file.warnings)
        return file.content

    def download_c(
        self,
        name: str,
        *,
        precision: Precision = "float32",
        levels: Levels | None = None,
        version: int | None = None,
    ) -> bytes:
        """The C file, whose functions start with the model's name."""
        path = route("models", name, "c")
        file = self._http.fetch(path, precision=precision, levels=levels, version=version)
        announce(file.warnings)
        return file.content

    def upload(
        self, model: Model | FilePath, name: str, *, activate: bool = True, replace: bool = False
    ) -> int:
        """Add a model, or a model file, as a new version of `name`, and give its number.

        One that lacks the serving version's observations is refused, unless `replace` is true.
        """
        path, params = route("models", name, "file"), {"activate": activate, "replace": replace}
        if isinstance(model, Model):
            return int(
                self._http.call("POST", path, content=model.to_bytes(), params=params)["version"]
            )
        return int(self._http.send_file(path, model, params=params)["version"])

    def ready(self) -> bool:
        """Whether the service and its database answer."""
        try:
            return bool(self._http.call("GET", "/ready", safe=False)["ready"])
        except DistillError as error:
            if error.code in ("unreachable", "timeout", "database_unavailable"):
                return False
            raise

    def _at(self, name: str, x: Any, version: int | None = None) -> dict[str, Any]:
        # A data frame or its row, whose labels JSON would lose, is read as a local model reads it.
        if hasattr(x, "columns") or hasattr(x, "to_dict"):
            inputs = self._inputs(name, version)
            x = inputs.decode(inputs.encode(x))
        return {"model": name, "x": x, "version": version}

    def _inputs(self, name: str, version: int | None) -> Inputs:
        """From the route that a token for predictions may also read."""
        path = route("v2", "models", name, *(() if version is None else ("versions", version)))
        columns = self._http.call("GET", path)["columns"]
        return Inputs(tuple(Input.parse(column, "columns") for column in columns))


def _plain_bounds(bounds: Any, source: Any) -> Any:
    """An array, a tensor or SciPy's `Bounds` as `train` reads it, since JSON loses its type."""
    if not (hasattr(bounds, "tolist") or hasattr(bounds, "lb")):
        return bounds
    if isinstance(source, str | os.PathLike):
        raise InvalidInput("bounds: with a file, give {input: [low, high]}, or a list of pairs")
    inputs = source.inputs if isinstance(source, Dataset) else parse_spec(source).inputs
    return _stated_bounds(bounds, inputs)


def _stated_bounds(bounds: Any, inputs: Inputs) -> dict[str, list[float | None]]:
    return {
        name: [None if np.isnan(end) else end for end in ends]
        for name, ends in zip(inputs.names, parse_bounds(bounds, inputs).tolist(), strict=True)
        if not np.isnan(ends).all()
    }


def _open_ended(ends: Any) -> Any:
    """JSON has no infinity."""
    if not isinstance(ends, Iterable) or isinstance(ends, str):
        return ends
    return [None if end == (np.inf if i else -np.inf) else end for i, end in enumerate(ends)]


def _form_values(value: Any) -> list[str]:
    several = isinstance(value, Iterable) and not isinstance(value, str)
    return [str(item) for item in (value if several else [value])] or [""]


def _dataset(dataset: Dataset) -> dict[str, Any]:
    inputs = dataset.inputs
    document = {
        "x": inputs.decode(dataset.x) if inputs.categorical else dataset.x,
        "y": dataset.y,
        "noise_variance": dataset.noise_variance,
        "input_names": dataset.input_names,
        "output_names": dataset.output_names,
        "categories": {item.name: item.levels for item in inputs.items if item.levels},
        "dates": [item.name for item in inputs.items if item.date],
        "log": dataset.log or None,
        "integer": dataset.integer or None,
    }
    return without_none(document)
