"""The chain of reasons for one variable, each link with the line that it rests on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from factored_abs.errors import InputError, Position, near_miss
from factored_abs.model.expr import Role, Variable
from factored_abs.model.origin import Origin
from factored_abs.reductions.explain.verdicts import Kind, Verdict


@dataclass(frozen=True)
class Link:
    """One sentence of an explanation, and the place in the source that it rests on."""

    text: str
    position: Position | None = None


@dataclass(frozen=True)
class Explanation:
    """The verdict on one variable, with its chain of reasons."""

    name: str
    relevant: bool
    reason: str
    links: Sequence[Link]
    decides: bool = True
    """False for a kept variable that an optimal policy need not read."""


def explain(name: str, verdicts: Mapping[Variable, Verdict], origin: Origin) -> list[Explanation]:
    """For a lifted name, the first of its groundings with each kind of verdict."""
    name = "".join(name.split())
    chosen: dict[str, Verdict] = {}
    for variable, verdict in verdicts.items():
        if name.replace("@", "") in (variable.fluent, variable.name.replace("@", "")):
            chosen.setdefault(verdict.label, verdict)
    if not chosen:
        raise unknown_name(
            name, (known for variable in verdicts for known in (variable.fluent, variable.name))
        )
    chain = _Chain(verdicts, origin)
    return [
        Explanation(v.name, v.relevant, v.reason, list(chain.links(v)), v.decides) for v in chosen.values()
    ]


def unknown_name(name: str, known: Iterable[str]) -> InputError:
    return InputError(f"'{name}' is neither a state variable nor a dropped action{near_miss(name, known)}")


@dataclass(frozen=True)
class _Chain:
    verdicts: Mapping[Variable, Verdict]
    origin: Origin

    def links(self, verdict: Verdict) -> Iterator[Link]:
        yield from self._path(verdict) if verdict.relevant else self._causes(verdict)
        if verdict.never_decides:
            text = f"An optimal policy need not read `{verdict.name}`, since {verdict.never_decides}."
            yield Link(text, verdict.variable.position)

    def _path(self, verdict: Verdict) -> Iterator[Link]:
        variable = verdict.variable
        while verdict.causes:
            reader = verdict.causes[0]
            text = f"The next value of `{reader.name}` depends on `{variable.name}`."
            yield Link(text, self.origin.mention(variable, [reader]) or reader.position)
            variable, verdict = reader, self.verdicts[reader]
            if not verdict.relevant:
                yield Link(f"`{reader.name}` is not stored, since {verdict.reason}.", reader.position)
                return
        if (output := verdict.output) is not None:
            lines = [output.position] if output.position else []
            text = f"{output.name[0].upper()}{output.name[1:]} depends on `{variable.name}`."
            yield Link(text, self.origin.mention(variable, lines) or output.position)

    def _causes(self, verdict: Verdict) -> Iterator[Link]:
        seen = set()
        while verdict.variable not in seen and not verdict.relevant:
            variable = verdict.variable
            seen.add(variable)
            yield Link(f"`{variable.name}` is dropped, since {verdict.reason}.", self._evidence(verdict))
            onward = (self.verdicts[c] for c in verdict.causes if c in self.verdicts and c not in seen)
            verdict = next(onward, verdict)

    def _evidence(self, verdict: Verdict) -> Position | None:
        """Where a variable is defined, or where it is read if that is what the reason is about."""
        variable = verdict.variable
        if verdict.kind in (Kind.CONSTANT, Kind.DETERMINED) or (
            verdict.kind is Kind.UNREAD and not verdict.causes
        ):
            return variable.position
        readers = [cause for cause in verdict.causes if cause.role is not Role.ACTION]
        return self.origin.mention(variable, readers or None) or variable.position
