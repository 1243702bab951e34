"""Writing files so that a crash or a full disk leaves the earlier ones whole."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gearshift.runtime.support.errors import OutputError

if HAS_LOCKS := os.name == "posix":
    import fcntl

PARTIAL_PREFIX = ".gearshift-partial-"


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` if the block succeeds."""
    with writing(path), partial_beside(path) as partial:
        yield partial
        sync_to_disk(partial)
        partial.replace(path)


@contextmanager
def partial_beside(path: Path) -> Iterator[Path]:
    """Yield a new, hidden file that is removed at the end unless it was renamed. If we are killed, the next does it."""
    partial = path.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex[:12]}{path.suffix}")
    with ExitStack() as stack:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            remove_abandoned(path.parent)
            stack.callback(partial.unlink, missing_ok=True)
            while HAS_LOCKS and not partial.exists():  # another's sweep can come between making it and locking it
                file = stack.enter_context(partial.open("wb"))
                with suppress(OSError):  # where there are no locks, nothing is swept either
                    fcntl.flock(file, fcntl.LOCK_EX)
        yield partial


def remove_abandoned(folder: Path) -> None:
    """Remove the partial files whose writers have died, which is when the system lets go of their locks."""
    for partial in folder.glob(f"{PARTIAL_PREFIX}*") if HAS_LOCKS else ():
        with suppress(OSError), partial.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            partial.unlink()


def sync_to_disk(path: Path) -> None:
    """Wait until a file is really stored, since robots lose power."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def write_atomically(path: Path, data: bytes) -> None:
    """Replace `path` with `data`, entirely or not at all."""
    with atomic_path(path) as partial:
        partial.write_bytes(data)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's refusal to write `path` into an `OutputError`."""
    try:
        yield
    except OSError as error:
        raise OutputError(
            f"Cannot write {path}: {error.strerror or error}. Choose a writable place with free space."
        ) from error


def sha256_of(data: bytes) -> str:
    """Return the hexadecimal digest by which bundles and caches know their files."""
    return hashlib.sha256(data).hexdigest()


def cache_dir() -> Path:
    """Return where engines and recordings are kept, since a bundle may be read-only."""
    chosen = os.environ.get("GEARSHIFT_CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "gearshift")
    try:
        return Path(chosen).expanduser()  # systemd and Docker leave a ~ as it is
    except RuntimeError:  # a user without a home fares as one whose home cannot be written
        return Path("/nonexistent", chosen)
