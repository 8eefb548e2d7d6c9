"""The file of a saved policy: an ``.npz`` archive of plain arrays and one JSON header, with no pickle.

A policy's expressions are stored with it, so opening a file never depends on what an analysis finds.
"""

from __future__ import annotations

import io
import json
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from factored_abs.errors import InputError
from factored_abs.files import PathLike, replacing
from factored_abs.limits import reserve
from factored_abs.model.expr import BOOL, INT, REAL, Expr, Op, Variable, intern, walk
from factored_abs.model.fingerprint import fingerprint
from factored_abs.model.mdp import Model
from factored_abs.policies.policy import Policy

FORMAT, VERSION = "factored-abs policy", 1
_TYPES = {type.name: type for type in (BOOL, INT, REAL)}


def save_policy(policy: Policy, path: PathLike) -> None:
    parts, model = policy.parts(), policy.model
    arrays = {name: part for name, part in parts.items() if isinstance(part, np.ndarray)}
    graphs = {name: _flatten(part) for name, part in parts.items() if isinstance(part, tuple)}
    header = {
        "format": FORMAT,
        "version": VERSION,
        "kind": policy.kind,
        "model": model.name,
        "fingerprint": fingerprint(model),
        "expressions": graphs,
        "values": {name: part for name, part in parts.items() if name not in arrays and name not in graphs},
    }
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    # As numpy's own writer does, but at the fastest compression.
    with (
        replacing(path) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def load_policy(path: PathLike, model: Model, class_of: Callable[[str], type[Policy]]) -> Policy:
    """``class_of`` gives the class for each ``Policy.kind``."""
    try:
        with Path(path).open("rb") as file, zipfile.ZipFile(file) as archive:
            reserve(sum(member.file_size for member in archive.infolist()), f"reading {path}")
            # Reading a member whole checks its CRC before numpy parses it.
            members = ((name, io.BytesIO(archive.read(name))) for name in archive.namelist())
            arrays = {Path(name).stem: np.lib.format.read_array(member) for name, member in members}
        header = json.loads(arrays.pop("header").tobytes())
        _require_match(path, header, model)
        graphs = {name: _restore(graph, model) for name, graph in header["expressions"].items()}
        return class_of(header["kind"]).from_parts(model, arrays | graphs | header["values"])
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        RuntimeError,
        LookupError,
        TypeError,
        ValueError,
    ) as error:
        raise InputError(f"{path} is cut off, damaged, or not a saved policy") from error


def _require_match(path: PathLike, header: Mapping[str, Any], model: Model) -> None:
    if header["format"] != FORMAT:
        raise ValueError(header["format"])
    if header["version"] > VERSION:
        raise InputError(f"{path} has format version {header['version']}; upgrade factored-abs to open it")
    if header["fingerprint"] != fingerprint(model):
        other = "another version of it" if header["model"] == model.name else f"'{header['model']}'"
        raise InputError(f"{path} is not a policy for the model '{model.name}': it was saved for {other}")


def _flatten(roots: Sequence[Expr]) -> dict[str, Any]:
    """Nodes as [operator, type, tag, arguments...], each after its arguments. An enum value is an int."""
    places = {node: place for place, node in enumerate(walk(roots))}
    nodes = [
        [
            node.op.name,
            INT.name if node.type.labels else node.type.name,
            node.name if isinstance(node, Variable) else node.tag,
            *(places[arg] for arg in node.args),
        ]
        for node in places
    ]
    return {"nodes": nodes, "roots": [places[root] for root in roots]}


def _restore(graph: Mapping[str, Any], model: Model) -> tuple[Expr, ...]:
    variables = {variable.name: variable for variable in (*model.variables, *model.actions)}
    nodes: list[Expr] = []
    for op, type, tag, *places in graph["nodes"]:
        args = tuple(nodes[place] for place in places)
        nodes.append(variables[tag] if Op[op] is Op.VARIABLE else intern(Op[op], _TYPES[type], args, tag))
    return tuple(nodes[place] for place in graph["roots"])
