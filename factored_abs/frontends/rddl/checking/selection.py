"""Picks the domain, non-fluents, instance and hierarchy that belong together from the blocks of all files."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from factored_abs.errors import InputError
from factored_abs.frontends.rddl.checking.faults import Faults, suggestion
from factored_abs.frontends.rddl.parsing.blocks import Block
from factored_abs.frontends.rddl.parsing.tokens import Word
from factored_abs.options import option


class Selection(NamedTuple):
    domain: Block
    non_fluents: Block | None
    instance: Block | None
    hierarchy: Block | None

    @property
    def data(self) -> list[Block]:
        """The blocks that may hold objects and non-fluents."""
        return [block for block in (self.non_fluents, self.instance) if block]


def select(
    blocks: Sequence[Block], fallbacks: Sequence[Block], instance_name: str | None, faults: Faults
) -> Selection:
    """Match blocks by name. A fallback counts only if the user's blocks have none of its kind."""
    kinds = {block.kind for block in blocks}
    if "instance" in kinds:
        named = {word.text for block in blocks if (word := block.setting("non-fluents"))}
        fallbacks = [block for block in fallbacks if block.kind != "non-fluents" or block.name.text in named]
    blocks = [*blocks, *(block for block in fallbacks if block.kind not in kinds)]
    _refuse_duplicates(blocks)

    instance, hierarchy = _instance(blocks, instance_name), _pick(blocks, "hierarchy")
    user = instance or hierarchy
    domain = _pick(blocks, "domain", user and user.setting("domain"))
    if domain is None:
        raise InputError("no domain was given; add the file that holds it", blocks[0].name.position)
    non_fluents = _non_fluents(blocks, instance, faults)
    links = [(non_fluents, domain), (instance, domain), (hierarchy, domain), (instance, non_fluents)]
    for block, given in links:
        if block and given and (wanted := block.setting(given.kind)) and wanted.text != given.name.text:
            message = (
                f"this asks for {given.kind} '{wanted.text}', but gets the only one, '{given.name.text}'"
            )
            faults.warn(message, wanted.position)
    return Selection(domain, non_fluents, instance, hierarchy)


def _instance(blocks: Sequence[Block], wanted: str | None) -> Block | None:
    """The instance that the user named, or else the only one."""
    instances = {block.name.text: block for block in blocks if block.kind == "instance"}
    names = ", ".join(instances)
    if wanted is not None:
        if wanted not in instances:
            known = f"the instances are {names}" if instances else "add the file that holds it"
            raise InputError(f"there is no instance '{wanted}'; {known}")
        return instances[wanted]
    if len(instances) > 1:
        message = f"there are {len(instances)} instances: {names}; choose one with {option('instance')}"
        raise InputError(message, list(instances.values())[1].name.position)
    return next(iter(instances.values()), None)


def _non_fluents(blocks: Sequence[Block], instance: Block | None, faults: Faults) -> Block | None:
    """The block that the instance names.

    An instance that names none, and holds no non-fluents itself, gets the only block that no other
    instance names.
    """
    wanted = instance.setting("non-fluents") if instance else None
    taken = {word.text for block in blocks if (word := block.setting("non-fluents"))}
    taken -= {wanted.text} if wanted else set()
    free = [block for block in blocks if block.kind == "non-fluents" and block.name.text not in taken]
    if instance and (wanted or "non-fluents" not in instance.sections):
        return _pick(free, "non-fluents", wanted)
    for name, position in (block.name for block in free):
        faults.warn(f"non-fluents '{name}' is not used, since no instance names it", position)
    return None


def _refuse_duplicates(blocks: Sequence[Block]) -> None:
    seen: dict[tuple[str, str], Block] = {}
    for block in blocks:
        first = seen.setdefault((block.kind, block.name.text), block)
        if first is not block:
            message = f"{block.kind} '{block.name.text}' is already defined at {first.name.position}"
            raise InputError(message, block.name.position)


def _pick(blocks: Sequence[Block], kind: str, wanted: Word | None = None) -> Block | None:
    """The block of the wanted name, or else the only one of its kind.

    Public models often misname a block. But non-fluents of another name from another file are more likely
    the wrong file, which would go on to give wrong numbers.
    """
    candidates = {block.name.text: block for block in blocks if block.kind == kind}
    if wanted and wanted.text in candidates:
        return candidates[wanted.text]
    elsewhere = wanted and any(b.name.position.source != wanted.position.source for b in candidates.values())
    if wanted and (len(candidates) != 1 or (kind == "non-fluents" and elsewhere)):
        hint = suggestion(wanted.text, candidates) or "; add the file that holds it"
        raise InputError(f"{kind} '{wanted.text}' was not given{hint}", wanted.position)
    if len(candidates) > 1:
        first, second, *_ = (block.name for block in candidates.values())
        message = (
            f"{kind} '{second.text}' comes after '{first.text}' at {first.position}; give only one {kind}"
        )
        raise InputError(message, second.position)
    return next(iter(candidates.values()), None)
