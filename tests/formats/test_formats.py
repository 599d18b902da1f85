"""What an earlier release wrote opens, and answers as it did then."""

import gzip
import json
from contextlib import closing
from pathlib import Path

import pytest
import safetensors.numpy
from numpy.testing import assert_allclose

import distill
from distill.data import container
from distill.formats import model_file
from distill.students.corrected import CorrectedStudent
from service.jobs import submission
from service.jobs.catalog import Catalog
from service.settings import Settings
from service.storage import blobs, jobs, models, versions
from service.storage.idempotency import Key
from tests.formats.write import POINTS, answers
from tests.service import samples

FOLDERS = sorted(Path(__file__).parent.glob("v[0-9]*"))


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def folder(request):
    return request.param


def assert_answers(model, folder, name):
    given = answers(model)
    for field, expected in json.loads((folder / "answers.json").read_text())[name].items():
        assert_allclose(given[field], expected, atol=1e-7, err_msg=field)


def test_the_current_version_has_fixtures():
    assert len(FOLDERS) >= model_file.VERSION


def test_each_model_file(folder):
    names = [path.name.partition(".")[0] for path in folder.glob("*.distill.gz")]
    assert {"kernel", "network", "comparison"} <= set(names)
    for name in names:
        content = gzip.decompress((folder / f"{name}.distill.gz").read_bytes())
        assert_answers(model := distill.Model.from_bytes(content), folder, name)
        assert_answers(distill.Model.from_bytes(model.to_bytes()), folder, name)


@pytest.mark.parametrize("name", ["v1/network", "v2/anchored"])
def test_an_earlier_network_is_distilled_again_into_todays(name):
    content = gzip.decompress((Path(__file__).parent / f"{name}.distill.gz").read_bytes())
    again = samples.quietly(distill.Model.from_bytes(content).redistill, target_kl=0.01, max_kl=0.5)
    assert {type(group.student) for group in again._state.distillation.groups} == {CorrectedStudent}
    assert again.fidelity.target_met


def test_rows_keep_their_ids_or_are_given_some():
    old, new = (
        distill.Model.from_bytes(gzip.decompress((Path(__file__).parent / name).read_bytes()))
        for name in ("v1/network.distill.gz", "v2/loop.distill.gz")
    )
    assert old.describe()["options"]["auto_refit"] is False
    assert old.rows()["id"] == list(range(8))
    assert samples.quietly(old.redistill, forget=[2, 7]).rows()["id"] == [0, 1, 3, 4, 5, 6]
    assert (new.rows()["id"], new.describe()["surprising"]) == ([0, 2, 3, 4, 5, 6, 8, 9], [9])


def test_a_noise_that_may_have_been_fitted_is_kept_and_each_refit_says_so():
    tensors = safetensors.numpy.load(
        gzip.decompress((FOLDERS[0] / "kernel.distill.gz").read_bytes())
    )
    manifest = json.loads(tensors.pop("manifest").tobytes())["content"]
    del tensors["checksum"]
    for part in (manifest, manifest["fidelity"]):
        part["outputs"].pop()  # The second teacher is variational, and cannot be refitted.
    for name in ("observed/y", "observed/noise"):
        tensors[name] = tensors[name][:, :1]
    old = distill.Model.from_bytes(container.pack(model_file.FORMAT, 1, manifest, tensors))
    again = distill.Model.from_bytes(samples.quietly(old.redistill).to_bytes())
    refitted = samples.quietly(again.redistill, refit=True)
    assert refitted.describe()["noise_variance"] == [0.05]
    assert any("did not record whether it was stated" in one for one in refitted.fidelity.warnings)


def test_a_gp_spec(folder):
    model = samples.quietly(distill.train, json.loads((folder / "spec.json").read_text()))
    assert_answers(model, folder, "kernel")


def test_a_database_with_its_observations_and_its_queue(folder, tmp_path):
    content = gzip.decompress((folder / "database.sqlite.gz").read_bytes())
    (tmp_path / "gp-distill.sqlite").write_bytes(content)
    with closing(Catalog(Settings(data=tmp_path, database=None))) as catalog:
        with catalog.database.read() as connection:
            loaded = versions.load(
                connection, versions.find(connection, models.find(connection, "m"))
            )
            queued, ended = jobs.page(connection, limit=9)
            upload = b"".join(blobs.read(connection, queued.payload))
        assert_answers(loaded.model, folder, "database")
        assert (ended.state, ended.version, loaded.row.version) == ("succeeded", 1, 2)
        assert (queued.id, None) in catalog.queue.list_unfinished()
        assert catalog.repeated(Key("distill", "k", "its hash")).id == queued.id
        envelope = submission.Accepted.parse(queued.request, "request").envelope
        assert submission.check(upload, envelope).name == "m"
        assert loaded.model.rows()["id"] == list(range(8))
        catalog.serve("m", 1)
        observed = catalog.observe(loaded, POINTS[1], [0, 0], None, 1, None)
        assert (observed.row.version, observed.receipt["ids"]) == (3, [8])
