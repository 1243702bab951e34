"""Where engines are kept: a folder for each environment, and in it a file for each graph's hash.

A file is a line of JSON that says what it was built from and for, then TensorRT's bytes. Both are checked before
TensorRT sees anything, so a file that was damaged, renamed or copied from another machine is never loaded.
"""

import json
import platform
import shlex
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from gearshift.runtime.backends.gpu.cuda import Gpu
from gearshift.runtime.bundle.reading import Bundle
from gearshift.runtime.support.cache import note_use, trim_cache
from gearshift.runtime.support.errors import DeviceError
from gearshift.runtime.support.files import cache_dir, sha256_of, write_atomically
from gearshift.runtime.support.schema import from_plain

RECIPE = 2
"""Raise it when the builder's options or this file format change, or the check gets stricter. Older engines then count
as stale, and are built and checked again."""

MAX_HEADER_BYTES = 4096
TIMINGS = "timings"
"""Stands in the place of a graph's hash for the builder's timing cache."""


@dataclass(frozen=True)
class Environment:
    """Everything besides its graph that an engine depends on. The graph holds the weights, shapes and precision."""

    tensorrt: str
    gpu: str
    capability: str
    multiprocessors: int
    """Tells apart boards that share a name, as all Orins do."""
    system: str
    recipe: int = RECIPE

    @classmethod
    def of(cls, trt: Any, gpu: Gpu) -> "Environment":
        """Describe a TensorRT on a GPU."""
        system = f"{platform.system()} {platform.machine()}"
        return cls(trt.__version__, gpu.name, gpu.capability, gpu.multiprocessors, system, RECIPE)

    def __str__(self) -> str:
        hardware = f"compute capability {self.capability}, {self.multiprocessors} multiprocessors"
        return f"TensorRT {self.tensorrt} on {self.gpu} ({hardware}, {self.system}, recipe {self.recipe})"


@dataclass(frozen=True)
class _Header:
    environment: Environment
    graph_sha256: str
    content_sha256: str


class EngineCache:
    """The engines of one environment."""

    def __init__(self, environment: Environment) -> None:
        self.environment = environment
        self.folder = cache_dir() / "engines" / sha256_of(json.dumps(asdict(environment)).encode())[:16]

    def path_of(self, graph_sha256: str) -> Path:
        """Return the file of a graph's engine, which may not exist."""
        return self.folder / f"{graph_sha256}.engine" if graph_sha256 != TIMINGS else self.folder / "timings.cache"

    def write(self, graph_sha256: str, content: bytes) -> None:
        """Store an engine, entirely or not at all."""
        header = _Header(self.environment, graph_sha256, sha256_of(content))
        write_atomically(self.path_of(graph_sha256), json.dumps(asdict(header)).encode() + b"\n" + content)
        trim_cache("engines")  # only here, so that running never takes an engine from another program

    def read(self, graph_sha256: str) -> bytes | None:
        """Return an engine, or None if there is none that can be trusted."""
        header, content = _read_file(path := self.path_of(graph_sha256))
        note_use(path)
        return content if header == _Header(self.environment, graph_sha256, sha256_of(content)) else None

    def require(self, bundle: Bundle, graph: str, device_index: int) -> bytes:
        """Return the engine of a bundle's graph, or say why there is none."""
        graph_sha256 = bundle.manifest.graphs[graph].sha256
        if (content := self.read(graph_sha256)) is None:
            remedy = build_command(bundle, device_index)
            raise DeviceError(f"The engine for {graph} {self._why_not(graph_sha256)}. Run: {remedy}")
        return content

    def _why_not(self, graph_sha256: str) -> str:
        path = self.path_of(graph_sha256)
        for found in [path] if path.exists() else sorted(self.folder.parent.glob(f"*/{path.name}")):
            header, _ = _read_file(found)
            if header and header.environment != self.environment:
                return f"was built for {header.environment}, but this is {self.environment}"
        if path.exists():
            return f"is damaged or unreadable: {path}"
        return f"has not been built for {self.environment}"


def build_command(bundle: Bundle, device_index: int) -> str:
    """Return the command that builds a bundle's engines."""
    device = f" --device tensorrt:{device_index}" if device_index else ""
    return f"gearshift build {shlex.quote(str(bundle.path))}{device}"


def _read_file(path: Path) -> tuple[_Header | None, bytes]:
    try:
        with path.open("rb") as file:
            return from_plain(_Header, json.loads(file.readline(MAX_HEADER_BYTES))), file.read()
    except (OSError, ValueError, RecursionError):
        return None, b""
