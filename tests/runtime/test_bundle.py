"""Reading and writing bundles."""

import errno
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from gearshift import Detector, GearshiftError
from gearshift.runtime.bundle.reading import open_bundle
from gearshift.runtime.bundle.writing import write_bundle
from tests.doubles.street import street
from tests.doubles.tiny_bundles import detector_bundle
from tests.engines.bundles import with_scores_times


@pytest.fixture
def folder(tiny_detector, tmp_path):
    return shutil.copytree(tiny_detector, tmp_path / "bundle")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}


def edit_manifest(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "does not exist"),
        (lambda folder: (folder / "manifest.json").unlink(), "not a bundle"),
        (lambda folder: (folder / "manifest.json").write_text('{"task": '), "Cannot read"),
        (lambda folder: (folder / "manifest.json").write_text("[" * 10**5), "Cannot read"),
        (lambda folder: (folder / "manifest.json").write_text(" " * (5 << 20)), "larger than 4 MB"),
        (lambda folder: next(folder.glob("*.onnx")).unlink(), "missing"),
        (lambda folder: next(folder.glob("*.onnx")).write_bytes(b"half"), "differs from the hash"),
        (lambda folder: edit_manifest(folder, lambda m: m.update(format_version=99)), "Upgrade Gearshift"),
        (lambda folder: edit_manifest(folder, lambda m: m.update(tiers=m["tiers"] * 40)), "1 to 64 tiers"),
    ],
)
def test_a_damaged_or_newer_bundle_is_explained(folder, damage, message):
    damage(folder)
    with pytest.raises(GearshiftError, match=message):
        Detector(folder, device="cpu")


@pytest.mark.parametrize("name", ["../outside.onnx", "/etc/hostname", "a/b.onnx", "..", "C:\\x.onnx", "x.onnx\n"])
def test_a_manifest_cannot_point_outside_its_bundle(folder, name):
    edit_manifest(folder, lambda manifest: manifest["graphs"]["tiny-80"].update(name=name))
    with pytest.raises(GearshiftError, match="inside the bundle"):
        open_bundle(folder)


def test_a_graph_given_as_a_bundle_is_called_what_it_is(folder):
    with pytest.raises(GearshiftError, match="is an ONNX graph, not a bundle"):
        open_bundle(next(folder.glob("*.onnx")))


def test_a_manifest_saved_by_a_windows_editor_reads_the_same(folder):
    before, path = open_bundle(folder).manifest, folder / "manifest.json"
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert open_bundle(folder).manifest == before


def test_one_class_whose_scores_are_not_numbers_is_no_empty_road(folder, tmp_path):
    with pytest.raises(GearshiftError, match="not numbers"):
        Detector(with_scores_times(open_bundle(folder), tmp_path / "nan", [1, 1, np.nan]), device="cpu")


def test_running_writes_nothing_into_a_bundle(folder):
    before = contents(folder)
    assert len(Detector(folder, device="cpu").update(street(0))) == 2
    assert contents(folder) == before


def test_writing_again_removes_our_old_files_and_keeps_the_users(folder):
    (folder / "notes.txt").write_text("mine")
    (folder / "model.0123456789ab.onnx").write_text("mine too")
    bundle = detector_bundle(folder, sizes=[(32, 48)])
    ours = {"manifest.json", *(file.name for file in bundle.manifest.files)}
    assert set(contents(folder)) == ours | {"notes.txt", "model.0123456789ab.onnx"}


@pytest.fixture
def calibrated(tmp_path):
    return open_bundle(shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1/detector", tmp_path / "bundle"))


def written_again(bundle, **changes):
    tiers = [replace(tier, **changes) for tier in bundle.manifest.tiers]
    graphs = {name: bundle.read_graph(name) for name in bundle.manifest.graphs}
    return open_bundle(write_bundle(bundle.path, tiers, graphs, class_names=bundle.manifest.class_names).path)


def test_a_calibration_outlasts_the_same_export_but_not_one_that_feeds_the_same_graphs_otherwise(calibrated, caplog):
    assert written_again(calibrated).calibration.candidates == calibrated.calibration.candidates and not caplog.text
    assert written_again(calibrated, stretch=True).calibration is None and "calibrate` again" in caplog.text


def test_a_damaged_calibration_names_its_remedy_and_does_not_outlast_an_export(calibrated, caplog):
    next(calibrated.path.glob("*.npz")).unlink()
    with pytest.raises(GearshiftError, match=r"missing.* `gearshift calibrate`"):
        open_bundle(calibrated.path)
    assert written_again(calibrated).calibration is None and "was damaged" in caplog.text


def test_a_folder_of_someone_elses_is_refused(tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "a web app"}')
    with pytest.raises(GearshiftError, match="Choose a new folder"):
        detector_bundle(tmp_path)
    assert contents(tmp_path) == {"manifest.json": b'{"name": "a web app"}'}


@pytest.mark.parametrize("room", range(3))
def test_a_full_disk_leaves_the_earlier_bundle_whole(folder, monkeypatch, room):
    before, write, written = contents(folder), Path.write_bytes, []

    def until_full(path, data):
        if len(written) == room:
            write(path, data[:10])
            raise OSError(errno.ENOSPC, "No space left on device")
        written.append(write(path, data))

    monkeypatch.setattr(Path, "write_bytes", until_full)
    with pytest.raises(GearshiftError, match="No space left"):
        detector_bundle(folder, seed=1)
    assert contents(folder) == before
    assert np.isfinite(Detector(folder, device="cpu").update(street(0)).xyxy).all()
