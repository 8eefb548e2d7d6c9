"""From patterns of files and a grid of settings to the list of runs."""

from __future__ import annotations

import glob
import hashlib
import itertools
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from factored_abs.errors import InputError, LimitError
from factored_abs.files import read_source
from factored_abs.sweeping.run import Run
from factored_abs.sweeping.table import number_or_text

MOST_RUNS = 100_000


def plan(
    command: str,
    patterns: Sequence[str],
    grid: Mapping[str, Sequence[str]],
    options: Sequence[str],
    defaults: Sequence[str],
    bundled: Mapping[str, Path],
) -> list[Run]:
    """A run for each instance and each setting. ``defaults`` are options that the others may override."""
    models = list(_models(patterns, bundled))
    settings = list(itertools.islice(itertools.product(*grid.values()), MOST_RUNS + 1))
    if len(models) * len(settings) > MOST_RUNS:
        raise LimitError(f"a sweep has at most {MOST_RUNS:,} runs; split it")
    digest = cache(_digest)
    runs = []
    for files, values in itertools.product(models, settings):
        setting = dict(zip(grid, values, strict=True))
        words = [*options, *(word for name, value in setting.items() for word in as_options(name, value))]
        # An edited file makes a new run, also one that an option names, and so does another limit.
        named = [*files, *(word.partition("=")[2] if word.startswith("--") else word for word in words)]
        content = json.dumps([command, files, words, [digest(word) for word in named]])
        runs.append(
            Run(
                identity="r" + hashlib.sha256(content.encode()).hexdigest()[:16],
                labels={
                    "command": command,
                    "model": files[-1],
                    **{f"grid.{n}": number_or_text(v) for n, v in setting.items()},
                },
                command=("-m", "factored_abs.cli.swept", command, "--json", *defaults, *words, "--", *files),
            )
        )
    return runs


def _digest(word: str) -> str:
    """Of the contents of the file that a word names, if it names one."""
    with suppress(OSError):
        if Path(word).is_file():
            return hashlib.sha256(Path(word).read_bytes()).hexdigest()
    return ""


def as_options(name: str, value: str) -> list[str]:
    """The words for one setting: of a non-fluent (``set:NAME``), a flag (``no-prune``) or another option."""
    if name.startswith("set:"):
        return [f"--set={name.removeprefix('set:')}={value}"]
    if name.startswith("no-") and value in ("true", "false"):
        return [f"--{name}"] if value == "true" else []
    return [f"--{name}={value}"]


def _models(patterns: Sequence[str], bundled: Mapping[str, Path]) -> Iterator[list[str]]:
    """The files of each run, its instance last."""
    names = list(dict.fromkeys(name for pattern in patterns for name in _matches(pattern, bundled)))
    blocks = {name: _blocks(Path(name) if Path(name).is_file() else bundled[name]) for name in names}
    instances = [name for name in names if "instance" in blocks[name]]
    if any(Path(name).is_file() for name in instances) and any("domain" not in blocks[n] for n in instances):
        instances = [name for name in instances if Path(name).is_file()]  # They replace a bundled instance.
    shared = [name for name in names if name not in instances]
    if not instances:
        raise InputError("none of these files holds an instance")
    for instance in instances:
        folder = Path(instance).parent
        beside = [name for name in shared if Path(name).parent == folder]
        if "domain" in blocks[instance]:
            companions = [name for name in shared if "domain" not in blocks[name]]
        elif any("domain" in blocks[name] for name in beside):
            companions = [name for name in shared if name in beside or "hierarchy" in blocks[name]]
        else:
            companions = list(shared)
        if not any("domain" in blocks[name] for name in (*companions, instance)):
            companions.append(str(folder / "domain.rddl"))
        yield [*companions, instance]


def _matches(pattern: str, bundled: Mapping[str, Path]) -> list[str]:
    if Path(pattern).is_file() or pattern in bundled:
        return [pattern]
    found = [name for name in glob.glob(os.path.expanduser(pattern), recursive=True) if Path(name).is_file()]  # noqa: PTH111, PTH207
    if not found:
        raise InputError(f"no file or bundled model matches '{pattern}'")
    return sorted(found, key=lambda name: [int(p) if p.isdecimal() else p for p in re.split(r"(\d+)", name)])


def _blocks(path: Path) -> set[str]:
    """The kinds of block in a file. It is not parsed, since a file with a fault must still become a row."""
    try:
        text = re.sub(r"//.*", "", read_source(path).text)
    except (InputError, LimitError):
        return {"instance"}
    return set(re.findall(r"(?<![\w-])(domain|non-fluents|instance|hierarchy)\s+[\w-]+\s*\{", text)) or {
        "instance"
    }
