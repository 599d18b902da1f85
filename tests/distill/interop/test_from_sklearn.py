import json
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor
from sklearn.gaussian_process.kernels import (
    RBF,
    ConstantKernel,
    DotProduct,
    ExpSineSquared,
    Matern,
    PairwiseKernel,
    RationalQuadratic,
    WhiteKernel,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    PowerTransformer,
    RobustScaler,
    StandardScaler,
)

import distill
from distill.errors import InvalidInput, UnsupportedModel
from distill.interop.from_sklearn import from_sklearn
from tests.distill.interop.oracle import (
    assert_equals_source,
    data,
    fresh_points,
    noise_variances,
    predict,
)

X, Y = data(d=3)
RAW_X, RAW_Y = X * [1, 1000, 0.01] + [0, -5000, 7], 1000 + 50 * Y


def regressor(kernel=None, alpha=0.01, **options):
    return GaussianProcessRegressor(kernel, alpha=alpha, optimizer=None, **options)


def assert_converts(model, x, white=0.0):
    spec, points = from_sklearn(model), fresh_points(np.asarray(x, dtype=float))
    asked = pd.DataFrame(points, columns=x.columns) if hasattr(x, "columns") else points
    mean, std = model.predict(asked.copy(), return_std=True)
    assert_equals_source(spec, points, mean, std**2 - white)
    return spec


@pytest.mark.parametrize(
    "kernel",
    [
        None,
        2.5 * RBF([0.3, 1, 2]),
        RBF([0.5]),
        Matern(0.7, nu=np.inf),
        RationalQuadratic(0.6, alpha=0.4),
        DotProduct(0.5) + ConstantKernel(3),
        DotProduct(0.5) ** 3,
        (2 * RBF(0.5) * RationalQuadratic(0.7, 2) * Matern(1.5, nu=0.5)) ** 0.7,
        (3 * (RBF(0.5) + DotProduct())) ** 2,
        (Matern(0.5, nu=1.5) ** 2) * 4,
        sum((RBF(0.2 + i / 10) for i in range(20)), start=ConstantKernel()),
    ],
    ids=lambda kernel: str(kernel)[:50],
)
def test_kernels(kernel):
    spec = assert_converts(regressor(kernel).fit(X, Y), X)
    assert spec["spec_version"] == 3
    assert spec["check"]["tolerance"] == 1e-6


@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5])
def test_matern_on_columns_of_scale_1_and_1000(nu):
    x = X[:, :2] * [1, 1000]
    assert_converts(regressor(3 * Matern([0.4, 600], nu=nu)).fit(x, Y), x)


def test_trend_seasons_irregularities_and_noise():
    x = np.linspace(1958, 1988, 300)[:, None]
    y = 1.3 * (x - 1958) + 3 * np.sin(2 * np.pi * x)
    kernel = (
        44.8**2 * RBF(51.6)
        + 2.64**2 * RBF(91.5) * ExpSineSquared(1.48, periodicity=1)
        + 0.536**2 * RationalQuadratic(0.968, alpha=2.89)
        + 0.188**2 * RBF(0.122)
        + WhiteKernel(0.0367)
    )
    spec = assert_converts(regressor(kernel, alpha=1e-10).fit(x, y), x, white=0.0367)
    assert spec["check"]["tolerance"] == 1e-6
    student = distill.train(spec, bounds=[[1958, 1998]], features="kernel", effort="fast")
    assert student.fidelity.kl_domain <= 0.01


def kernel_trees(d):
    size = st.floats(0.3, 3)
    sizes = size | st.lists(size, min_size=d, max_size=d)
    leaves = [
        st.builds(RBF, sizes),
        st.builds(Matern, sizes, nu=st.sampled_from([0.5, 1.5, 2.5, np.inf])),
        st.builds(RationalQuadratic, size, size),
        st.builds(DotProduct, size),
        st.builds(ConstantKernel, size),
        st.builds(WhiteKernel, size),
        *([st.builds(ExpSineSquared, size, size)] if d == 1 else []),
    ]
    return st.recursive(
        st.one_of(leaves),
        lambda trees: (
            st.builds(lambda a, b: a + b, trees, trees)
            | st.builds(lambda a, b: a * b, trees, trees)
            | trees.map(lambda tree: tree**2)
        ),
        max_leaves=5,
    )


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.data(), st.sampled_from([1, 3]), st.booleans())
def test_random_kernel_trees(draws, d, normalize_y):
    x, kernel = X[:, :d], draws.draw(kernel_trees(d)) + Matern(0.5)
    model = regressor(kernel, normalize_y=normalize_y).fit(x, 3 * Y + 1)
    points = fresh_points(x)
    # The standard deviation that it predicts includes white noise, which can dwarf the rest.
    explained = np.linalg.solve(model.L_, kernel(x, points)) ** 2
    latent = np.diag(kernel(points, points)) - explained.sum(axis=0)
    variance = latent * (np.var(3 * Y) if normalize_y else 1)
    assert_equals_source(from_sklearn(model), points, model.predict(points), variance)


def test_noise_that_dwarfs_the_function():
    spec = from_sklearn(regressor(1e-7 * RBF() + WhiteKernel(1e5)).fit(X, Y))
    assert spec["check"]["tolerance"] == 1e-6
    np.testing.assert_allclose(spec["check"]["variance"], 1e-7)


@pytest.mark.parametrize(
    "model",
    [
        regressor(RBF(1.0), alpha=0.25),
        regressor(RBF(1.0) + WhiteKernel(0.25), alpha=1e-10),
        regressor(0.5 * (2 * RBF(1.0) + WhiteKernel(0.3)), alpha=0.1),
    ],
)
def test_alpha_and_white_kernel_are_both_noise(model):
    spec = from_sklearn(model.fit([[0.0]], [1.0]))
    mean, variance, _ = predict(spec, [[0.0], [1.0], [10.0]])
    np.testing.assert_allclose(mean[:, 0], [0.8, 0.485225, 0], atol=1e-6)
    np.testing.assert_allclose(variance[:, 0], [0.2, 0.705696, 1], atol=1e-6)
    assert spec["noise_variance"] == pytest.approx(0.25)


def test_noise_for_each_row_is_in_the_users_units():
    alpha = np.geomspace(0.004, 0.5, len(X))
    spec = assert_converts(regressor(alpha=alpha, normalize_y=True).fit(X, RAW_Y), X)
    np.testing.assert_allclose(spec["noise_variance"], alpha * RAW_Y.var())
    np.testing.assert_allclose(spec["y"], RAW_Y[:, 0])
    assert noise_variances(spec) == pytest.approx([alpha.mean() * RAW_Y.var()])


def test_y_as_a_vector_and_as_a_column():
    flat, column = (from_sklearn(regressor(normalize_y=True).fit(X, y)) for y in (Y[:, 0], Y))
    assert flat == column


def test_rescaling_y_rescales_the_posterior():
    points = fresh_points(X)
    plain, scaled = (
        predict(from_sklearn(regressor(normalize_y=True).fit(X, y)), points)
        for y in (Y, 50_000 * Y + 7)
    )
    np.testing.assert_allclose(scaled[0], 50_000 * plain[0] + 7)
    np.testing.assert_allclose(np.sqrt(scaled[1]), 50_000 * np.sqrt(plain[1]))


@pytest.mark.parametrize("rows", [5, 1])
def test_constant_y(rows):
    spec = from_sklearn(regressor(normalize_y=True).fit(X[:rows], np.full(rows, 3.0)))
    mean, variance, _ = predict(spec, fresh_points(X))
    np.testing.assert_allclose(mean, 3)
    assert (variance > 0).all()


@pytest.mark.parametrize("normalize_y", [False, True])
def test_several_outputs(normalize_y):
    x, y = data(outputs=3)
    y = y * [1, 100, 0.1] + [0, 50, -2]
    model = regressor(RBF(0.5) + WhiteKernel(0.1), normalize_y=normalize_y).fit(x, y)
    variances = y.var(axis=0) if normalize_y else np.ones(3)
    specs = assert_converts(model, x, white=0.1 * variances)
    assert noise_variances(specs) == pytest.approx(0.11 * variances)


def test_a_regressor_for_each_output():
    x, y = data(outputs=2)
    model = MultiOutputRegressor(make_pipeline(StandardScaler(), regressor())).fit(x, y)
    points = fresh_points(x)
    std = np.stack([part.predict(points, return_std=True)[1] for part in model.estimators_], 1)
    assert_equals_source(from_sklearn(model), points, model.predict(points), std**2)


REORDER = [("last", MinMaxScaler(), [2]), ("first", StandardScaler(), [0])]


@pytest.mark.parametrize(
    "steps",
    [
        [StandardScaler()],
        [StandardScaler(with_mean=False, copy=False)],
        [StandardScaler(with_std=False), MaxAbsScaler()],
        [MinMaxScaler((-3, 5))],
        [RobustScaler(with_centering=False), RobustScaler(with_scaling=False)],
        ["passthrough", make_pipeline(RobustScaler(), "passthrough"), None, FunctionTransformer()],
        [ColumnTransformer(REORDER, remainder=StandardScaler(), transformer_weights={"last": 2})],
        [ColumnTransformer(REORDER, remainder="passthrough")] * 2 + [StandardScaler()],
        [make_pipeline(*[ColumnTransformer(REORDER, remainder=RobustScaler()) for _ in "ab"])],
    ],
    ids=lambda steps: "-".join(type(step).__name__ for step in steps),
)
def test_affine_scalers(steps):
    inner = make_pipeline(MaxAbsScaler(), regressor(RBF([0.3, 1, 2]), normalize_y=True))
    model = clone(Pipeline([(str(i), step) for i, step in enumerate([*steps, inner])]))
    spec = assert_converts(model.fit(RAW_X.copy(), RAW_Y), RAW_X)
    np.testing.assert_allclose(spec["x"], RAW_X)


def test_an_imputer_is_passed_over_unless_it_changes_complete_points():
    x = RAW_X.copy()
    x[0, 0] = np.nan
    model = make_pipeline(SimpleImputer(), StandardScaler(), regressor(normalize_y=True))
    spec = assert_converts(model.fit(x, RAW_Y), RAW_X)
    assert spec["x"][0][0] == pytest.approx(np.nanmean(x[:, 0]))
    for imputer, rows in [
        (SimpleImputer(add_indicator=True), x),
        (SimpleImputer(missing_values=0), RAW_X),
    ]:
        with pytest.raises(UnsupportedModel, match="SimpleImputer"):
            from_sklearn(make_pipeline(imputer, regressor()).fit(rows, RAW_Y))


@pytest.mark.parametrize("transformer", [StandardScaler(), MinMaxScaler((-1, 3)), None])
def test_transformed_target(transformer):
    inner = make_pipeline(StandardScaler(), regressor(normalize_y=True))
    model = TransformedTargetRegressor(inner, transformer=transformer).fit(RAW_X, RAW_Y[:, 0])
    points = fresh_points(RAW_X)
    # With normalize_y, a further affine map of y changes nothing.
    std = inner.fit(RAW_X, RAW_Y).predict(points, return_std=True)[1]
    spec = from_sklearn(model)
    assert_equals_source(spec, points, model.predict(points), std**2)
    assert spec["noise_variance"] == pytest.approx(0.01 * RAW_Y.var())


@pytest.mark.parametrize(
    "first",
    [
        "passthrough",
        StandardScaler().set_output(transform="pandas"),
        ColumnTransformer([("scaled", StandardScaler(), ["rate"])], remainder="passthrough"),
    ],
)
def test_a_search_keeps_the_names_of_a_data_frame(first):
    frame = pd.DataFrame(X, columns=["load", "heat", "rate"])
    pipeline = Pipeline([("first", first), ("gp", regressor(RBF([0.3, 1, 2])))])
    search = GridSearchCV(pipeline, {"gp__alpha": [0.01, 1]}, cv=2).fit(frame, Y[:, 0])
    spec = assert_converts(search.best_estimator_, frame)
    assert spec["input_names"] == ["load", "heat", "rate"]
    assert from_sklearn(search) == spec


def test_float32_data_is_solved_in_float64():
    x, y = X.astype(np.float32), Y.astype(np.float32)
    kernel, points = DotProduct() ** 2 + RBF(), fresh_points(X)
    mean, std = regressor(kernel, 1e-4).fit(x.astype(float), y).predict(points, return_std=True)
    assert_equals_source(from_sklearn(regressor(kernel, 1e-4).fit(x, y)), points, mean, std**2)


@pytest.mark.filterwarnings("ignore:Predicted variances smaller than 0")  # scikit-learn's rounding.
def test_a_nearly_singular_model_gets_a_wider_tolerance():
    x = np.linspace(0, 1, 60)[:, None]
    model = regressor(100 * RBF(0.5), alpha=1e-10).fit(x, np.sin(9 * x))
    spec, points = from_sklearn(model), fresh_points(x)
    assert 1e-6 < spec["check"]["tolerance"] <= 0.01
    mean, std = model.predict(points, return_std=True)
    assert_equals_source(spec, points, mean, std**2, spec["check"]["tolerance"])


def test_a_model_whose_answers_are_only_rounding_is_refused():
    x = np.linspace(0, 1, 60)[:, None]
    noise = np.random.default_rng(0).normal(size=60)
    with pytest.raises(UnsupportedModel, match="too close to singular"):
        from_sklearn(regressor(RBF(0.5), alpha=1e-13).fit(x, 100 * noise))


def test_a_model_that_was_changed_after_fitting_is_refused():
    model = regressor().fit(X, Y).set_params(alpha=0.0101)
    with pytest.raises(UnsupportedModel, match="a spec cannot express"):
        from_sklearn(model)


def test_the_model_is_left_as_it_was_and_shares_nothing_with_the_spec():
    model = make_pipeline(StandardScaler(), regressor(normalize_y=True)).fit(RAW_X, RAW_Y)
    before = pickle.dumps(model)
    spec = from_sklearn(model)
    assert pickle.dumps(model) == before
    assert json.loads(json.dumps(spec)) == spec


def test_a_subclass_with_its_own_optimizer():
    class Patient(GaussianProcessRegressor):
        def _constrained_optimization(self, objective, start, bounds):
            return start - 1, objective(start - 1, eval_gradient=False)

    assert_converts(Patient(alpha=0.01).fit(X, Y), X)


class Doubled(RBF):
    def __call__(self, X, Y=None, eval_gradient=False):
        return 2 * super().__call__(X, Y)


class Clipping(GaussianProcessRegressor):
    def predict(self, X, **options):
        return super().predict(np.clip(X, 0, 1), **options)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (regressor(ExpSineSquared(), alpha=10), "ExpSineSquared: .* not a valid covariance"),
        (regressor(Matern(nu=3.5)), "Matern: nu must be .* 3.5"),
        (regressor(Matern(nu=1.5) ** 1.5), "Exponentiation: a matern kernel takes only whole"),
        (regressor(RBF(100) ** -1), "Exponentiation: the exponent must be positive"),
        (regressor(PairwiseKernel(metric="laplacian")), "PairwiseKernel"),
        (regressor(RBF() * WhiteKernel()), "only noise"),
        (regressor(Doubled()), "Doubled: overrides RBF.__call__"),
        (Clipping(optimizer=None), "Clipping: overrides GaussianProcessRegressor.predict"),
        (make_pipeline(PCA(), regressor()), "PCA"),
        (make_pipeline(PowerTransformer(), regressor()), "PowerTransformer"),
        (make_pipeline(MinMaxScaler(clip=True), regressor()), "MinMaxScaler: clip=True"),
        (make_pipeline(ColumnTransformer(REORDER), regressor()), "ColumnTransformer: drops"),
        (TransformedTargetRegressor(regressor(), func=np.log, inverse_func=np.exp), "applies log"),
        (make_pipeline(StandardScaler(), Ridge()), "Ridge"),
        (GaussianProcessClassifier(optimizer=None), "GaussianProcessClassifier"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_part(model, message):
    with pytest.raises(UnsupportedModel, match=message) as refusal:
        from_sklearn(model.fit(X, 1 + (Y[:, 0] > 0)))
    assert refusal.value.code == "unsupported_model"


@pytest.mark.parametrize(
    "model",
    [
        regressor(),
        make_pipeline(StandardScaler(), regressor()),
        make_pipeline(StandardScaler(), regressor().fit(X, Y)),
        make_pipeline(make_pipeline(StandardScaler(), "passthrough"), regressor().fit(X, Y)),
        TransformedTargetRegressor(regressor()),
        GridSearchCV(regressor(), {}),
    ],
)
def test_unfitted_models_are_refused(model):
    with pytest.raises(InvalidInput, match="is not fitted") as refusal:
        from_sklearn(model)
    assert refusal.value.code == "missing_data"


@pytest.mark.parametrize("thing", [None, {}, X, GaussianProcessRegressor])
def test_other_things_are_refused(thing):
    with pytest.raises(UnsupportedModel, match="reads a GaussianProcessRegressor"):
        from_sklearn(thing)


def test_the_manuals_example():
    page = (Path(__file__).parents[3] / "docs" / "importing.md").read_text(encoding="utf-8")
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    mean, std = names["pipeline"].predict([[5.0, 5.0]], return_std=True)
    prediction = names["model"].predict([5.0, 5.0])
    np.testing.assert_allclose([prediction.mean[0], prediction.std[0]], [mean, std], rtol=1e-6)


def test_torch_is_not_imported():
    script = (
        "import sys; from distill.interop.from_sklearn import *;"
        "from_sklearn(GaussianProcessRegressor(optimizer=None).fit([[0.0]], [1.0]));"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
