"""Writing bundles. Files are named after their content and the manifest is replaced last, so none is half written."""

import io
import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from filelock import FileLock

from gearshift.runtime.bundle.calibration import Calibration
from gearshift.runtime.bundle.manifest import CalibrationFiles, Manifest, StoredFile, Task, Tier, TrackerSettings
from gearshift.runtime.bundle.reading import MANIFEST_NAME, Bundle, open_bundle, read_manifest
from gearshift.runtime.support.errors import BundleError, CalibrationError, ModelError, OutputError
from gearshift.runtime.support.files import sha256_of, write_atomically, writing
from gearshift.runtime.support.ownership import HASH_DIGITS, is_named_after_its_hash
from gearshift.runtime.support.schema import to_plain

logger = logging.getLogger(__name__)

LOCK_NAME = ".lock"


def check_destination(folder: Path) -> None:
    """Refuse a place that holds someone else's files. Call it before long work, to fail early."""
    with writing(folder):
        if folder.is_file():
            raise OutputError(f"{folder} is a file. A bundle is a folder: choose another name.")
        foreign = sorted(path.name for path in folder.glob("[!.]*") if not is_named_after_its_hash(path))
    if foreign and not _earlier_manifest(folder):
        raise OutputError(f"{folder} holds {foreign[0]} and is not a bundle that can be read. Choose a new folder.")


def write_bundle(
    folder: Path,
    tiers: Sequence[Tier],
    graphs: Mapping[str, bytes],
    *,
    class_names: Sequence[str] = (),
    tracker: TrackerSettings | None = None,
    notice: str = "",
    conf: float = Manifest.conf,
) -> Bundle:
    """Write a bundle of `tiers`, weakest first. An earlier calibration stays only if it still holds."""
    check_destination(folder)
    try:
        stored = {name: _stored(name, "onnx", data) for name, data in graphs.items()}
        task: Task = "track" if tracker else "detect"
        manifest = Manifest(task, tuple(tiers), stored, tuple(class_names), tracker, notice, conf)
    except ValueError as error:
        raise ModelError(f"Cannot make this bundle: {error}.") from error
    with _sole_writer(folder):
        manifest = replace(manifest, calibration=_lasting_calibration(folder, manifest))
        _commit(folder, manifest, {stored[name].name: data for name, data in graphs.items()})
    return open_bundle(folder, with_calibration=False)


def write_calibration(folder: Path, calibration: Calibration) -> Bundle:
    """Replace a bundle's calibration."""
    arrays: dict[str, np.ndarray] = {}
    settings = _json_bytes(to_plain(calibration, arrays))
    packed = io.BytesIO()
    np.savez(packed, **arrays)  # type: ignore[arg-type]
    files = CalibrationFiles(_stored("calibration", "json", settings), _stored("calibration", "npz", packed.getvalue()))
    contents = {files.settings.name: settings, files.arrays.name: packed.getvalue()}
    with _sole_writer(folder):
        manifest = read_manifest(folder)
        if manifest.networks_digest != calibration.networks_digest:
            raise CalibrationError(f"{folder} was exported again while it was being calibrated. Calibrate it again.")
        _commit(folder, replace(manifest, calibration=files), contents)
    return open_bundle(folder)


def _lasting_calibration(folder: Path, manifest: Manifest) -> CalibrationFiles | None:
    """Return the folder's calibration, if it is whole and was made for these networks, fed in this way."""
    earlier = _earlier_manifest(folder)
    if not (earlier and earlier.calibration):
        return None
    was, now = ((one.networks_digest, one.tracker, [tier.stretch for tier in one.tiers]) for one in (earlier, manifest))
    with suppress(BundleError, CalibrationError):
        if was == now and open_bundle(folder).calibration:
            return earlier.calibration
    cause = "was damaged" if was == now else "belonged to other networks"
    logger.warning("The calibration in %s %s. Run `gearshift calibrate` again.", folder, cause)
    return None


def _stored(stem: str, suffix: str, data: bytes) -> StoredFile:
    digest = sha256_of(data)
    return StoredFile(f"{stem}.{digest[:HASH_DIGITS]}.{suffix}", digest)


def _json_bytes(plain: object) -> bytes:
    return json.dumps(plain, indent=1, allow_nan=False).encode() + b"\n"


def _earlier_manifest(folder: Path) -> Manifest | None:
    try:
        return read_manifest(folder)
    except BundleError:
        return None


@contextmanager
def _sole_writer(folder: Path) -> Iterator[None]:
    """Keep a second writer from sweeping away the files that the first is about to list."""
    with writing(folder), FileLock(folder / LOCK_NAME):
        yield


def _commit(folder: Path, manifest: Manifest, contents: Mapping[str, bytes]) -> None:
    try:
        for name, data in contents.items():
            write_atomically(folder / name, data)
        write_atomically(folder / MANIFEST_NAME, _json_bytes(to_plain(manifest)))
    finally:
        _remove_unlisted(folder)


def _remove_unlisted(folder: Path) -> None:
    """Remove what an earlier or a failed write left, and nothing of the user's."""
    manifest = _earlier_manifest(folder)
    listed = {file.name for file in manifest.files} if manifest else set()
    for path in folder.iterdir():
        with suppress(OSError):
            if path.name not in listed and is_named_after_its_hash(path):
                path.unlink()
