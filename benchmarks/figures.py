"""Draw the docs' figures on the notebook's function: methods, scenes, and crossing a bound."""

import io
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import distill
from benchmarks import scenes
from benchmarks.results import Results, arguments, nats, print_table
from benchmarks.scenes import Scene

_X = np.linspace(*scenes.BOUNDS, 401)
_IN_GAP = np.abs(_X) < scenes.GAP[1]
_PAPER = ("marginal_likelihood", "felbo_white", "felbo_gp", "paper_fkl")
_DRAWS = 8
_CROSSING = 3.0
_BLUE, _ORANGE = "#1f6fb2", "#d95f02"
_COLOURS = 64


@dataclass(frozen=True)
class Studio:
    results: Results

    def model(self, scene: Scene, **options: Any) -> distill.Model:
        def train() -> bytes:
            with warnings.catch_warnings(action="ignore", category=distill.DistillWarning):
                data = distill.Dataset(*scenes.rows(scene))
                given: dict[str, Any] = {"bounds": scenes.BOUNDS} | options
                return distill.train(data, **given).to_bytes()

        name = "-".join([scene, *(f"{key}={value}" for key, value in options.items())])
        return distill.Model.from_bytes(self.results.file(f"figures/{name}.distill", train))

    def in_the_gap(self) -> dict[str, distill.Model]:
        models = {
            "GP": self.model("gap"),  # So small a teacher is kept whole.
            "fkl": self.model("gap", features="neural"),
            "last_layer": self.model("gap", method="last_layer"),
        }
        for activation in ("leaky_relu", "tanh"):
            for method in _PAPER:
                name = f"{method}, {activation}"
                models[name] = self.model("gap", method=method, activation=activation)
        return models


def panel(axes: Any, title: str, scene: Scene, model: distill.Model) -> None:
    prediction = model.predict(_X)
    mean, latent = prediction.mean[:, 0], prediction.std[:, 0]
    for std in (np.hypot(latent, np.sqrt(prediction.noise_variance[:, 0])), latent):
        axes.fill_between(_X, mean - 2 * std, mean + 2 * std, color=_BLUE, alpha=0.16, linewidth=0)
    x, y = scenes.rows(scene)
    axes.plot(x, y, ".", color="black", markersize=2)
    axes.plot(_X, scenes.truth(_X), "--", color="dimgrey", linewidth=0.8)
    axes.plot(_X, mean, color=_BLUE, linewidth=1.3)
    axes.set(xlim=scenes.BOUNDS, ylim=(-2.2, 2.2))
    axes.set_title(title, fontsize=10)


def methods_figure(models: dict[str, distill.Model]) -> Figure:
    figure = Figure((12, 7), layout="constrained")
    grid = list(figure.subplots(3, 4, sharex=True, sharey=True).flat)
    legend, gp = grid.pop(3), models["GP"].predict(_X)
    for axes, (name, model) in zip(grid, models.items(), strict=True):
        panel(axes, name, "gap", model)
        edges = axes.plot(_X, gp.mean + np.array([-2, 2]) * gp.std, color=_ORANGE, linewidth=0.8)
    outer = grid[-1].collections[0]
    dots, truth, mean = grid[-1].lines[:3]
    inner = legend.fill_between([], [], color=_BLUE, alpha=0.3, linewidth=0)
    labels = ["rows", "true function", "mean", "± 2 std, latent", "± 2 std, with noise"]
    handles = [dots, truth, mean, inner, outer, edges[0]]
    legend.legend(handles, [*labels, "the GP's ± 2 std, latent"], loc="center", frameon=False)
    legend.set_axis_off()
    return figure


def scenes_figure(studio: Studio) -> Figure:
    figure = Figure((12, 8), layout="constrained")
    columns: dict[str, dict[str, Any]] = {
        "last_layer": {"method": "last_layer"},
        "plain GP": {"robust": False, "noise": "constant"},
        "default": {},
    }
    grid = figure.subplots(3, 3, sharex=True, sharey="row")
    for line, scene in zip(grid, get_args(Scene), strict=True):
        for axes, (name, options) in zip(line, columns.items(), strict=True):
            model = studio.model(scene, **options)
            axes.plot(_X, model.sample(_X, count=_DRAWS)[..., 0].T, color=_BLUE, linewidth=0.3)
            panel(axes, f"{scene}: {name}", scene, model)
            if outliers := model.fidelity.outputs[0].teacher.outliers:
                named = np.array(scenes.rows(scene))[:, list(outliers.rows)]
                axes.plot(*named, "o", color=_ORANGE, fillstyle="none")
    grid[-1, 0].set_ylim(-5.2, 5.2)
    return figure


def crossing_figure(studio: Studio) -> Figure:
    """A network and its GP around an upper bound, where the rows end."""
    low, high = scenes.BOUNDS[0], _CROSSING
    reach = 0.12 * (high - low)
    x = np.linspace(high - reach, high + reach, 801)
    figure = Figure((12, 3.2), layout="constrained")
    grid = figure.subplots(1, 4, sharex=True)
    for label, model, style in (
        ("GP", studio.model("gap"), {"color": _ORANGE, "linewidth": 3.5, "alpha": 0.5}),
        ("network", studio.model("gap", features="neural", bounds=(low, high)), {"color": _BLUE}),
    ):
        answer = model.predict(x, gradient=True)
        curves: dict[str, Any] = {
            "mean": answer.mean,
            "slope of the mean": answer.mean_gradient,
            "variance": answer.variance,
            "slope of the variance": answer.variance_gradient,
        }
        for axes, (title, values) in zip(grid, curves.items(), strict=True):
            axes.plot(x, np.ravel(values), label=label, **style)
            axes.set_title(title, fontsize=10)
    for axes in grid:
        axes.axvspan(high, x[-1], color="grey", alpha=0.15, linewidth=0, label="outside the bounds")
        axes.set_xlim(x[0], x[-1])
    grid[2].legend(frameon=False)
    return figure


def save(figure: Figure, path: Path) -> None:
    """With a palette, which makes the file a third of the size."""
    content = io.BytesIO()
    figure.savefig(content, dpi=90)
    image = Image.open(content).convert("RGB")
    image.quantize(_COLOURS, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)


def gap_rows(models: dict[str, distill.Model]) -> Iterator[list[str]]:
    gp = models["GP"].predict(_X[_IN_GAP]).std
    for name, model in list(models.items())[1:]:
        ratio = model.predict(_X[_IN_GAP]).std / gp
        yield [
            f"`{name}`",
            f"{ratio.min():.2f} to {ratio.max():.2f}",
            nats(model.fidelity.kl_domain),
        ]


def main() -> None:
    parser = arguments(__doc__, data=False)
    parser.add_argument("--images", type=Path, default="docs/images", help="the folder to write")
    given = parser.parse_args()
    given.images.mkdir(parents=True, exist_ok=True)
    studio = Studio(given.results)
    models = studio.in_the_gap()
    print_table(["Method", "Std over the GP's, in the gap", "`kl_domain`"], gap_rows(models))
    save(methods_figure(models), given.images / "methods.png")
    save(scenes_figure(studio), given.images / "scenes.png")
    save(crossing_figure(studio), given.images / "crossing.png")


if __name__ == "__main__":
    main()
