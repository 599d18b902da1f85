"""The client's methods that list, serve, delete, download and upload versions."""

from typing import Any

from distill.client.answers import issue_warnings
from distill.client.connection import Connection
from distill.client.transport import route
from distill.data.levels import Levels
from distill.exports.exporters import exporter_for
from distill.formats.files import FilePath
from distill.model import Model
from distill.runtime.graphs import GraphName, Precision


class Models(Connection):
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

    def download_fmu(
        self,
        name: str,
        *,
        precision: Precision = "float64",
        levels: Levels | None = None,
        version: int | None = None,
    ) -> bytes:
        """Return the bytes of a version's FMU. The service adds no binaries to its sources."""
        options = {"precision": precision, "levels": levels}
        return self.download_export(name, "fmu", version=version, **options)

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
