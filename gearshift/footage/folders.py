"""Finding things in folders as people keep them: any letter case, natural order, hidden files left out."""

import re
from collections.abc import Collection
from decimal import Decimal
from pathlib import Path

from gearshift.runtime.support.errors import FootageError

_WHOLE = re.compile(r"([0-9]+)")
_DECIMAL = re.compile(r"((?<![0-9][.,])[0-9]+[.,][0-9]+(?![.,]?[0-9])|[0-9]+)")  # but not the parts of 10.9.5


def entries(folder: Path) -> list[Path]:
    """List a folder with frame2 before frame10, and 0.15 before 0.2."""
    try:
        names = [path.name for path in folder.iterdir()]
    except OSError as error:
        raise FootageError(f"Cannot list {folder}: {error.strerror}.") from error
    visible = [name for name in names if not name.startswith((".", "__MACOSX"))]
    number = _DECIMAL if _are_decimals(visible) else _WHOLE
    return [folder / name for name in sorted(visible, key=lambda name: _natural_key(name, number))]


def files_ending_in(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """List the entries with one of these lower-case suffixes."""
    return [path for path in entries(folder) if path.suffix.lower() in suffixes]


def by_lower_name(folder: Path) -> dict[str, Path]:
    """Map lower-case names to a folder's entries."""
    return {path.name.lower(): path for path in entries(folder)}


def _are_decimals(names: list[str]) -> bool:
    """Tell times in seconds from pairs of counters. Only a time has 1.05, and only a counter both 1.9 and 1.10."""
    after_point = {digits for name in names for digits in re.findall(r"[0-9][.,]([0-9]+)(?![.,]?[0-9])", name)}
    long = [digits for digits in after_point if len(digits) > 1]
    return any(digits[0] == "0" for digits in long) or not any(digits[-1] == "0" for digits in long)


def _natural_key(name: str, number: re.Pattern[str]) -> tuple[list[Decimal | str], str]:
    parts = number.split(name.lower())
    return [Decimal(part.replace(",", ".")) if place % 2 else part for place, part in enumerate(parts)], name
