"""The chain of reasons for one variable, each link with the line that it rests on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from factored_abs.errors import InputError, Position, near_miss
from factored_abs.frontends.rddl import syntax
from factored_abs.frontends.rddl.program import Kind as FluentKind
from factored_abs.frontends.rddl.program import Program
from factored_abs.model.expr import Variable
from factored_abs.reductions.explain.verdicts import Kind, Verdict


@dataclass(frozen=True)
class Link:
    text: str
    position: Position | None = None


@dataclass(frozen=True)
class Explanation:
    name: str
    relevant: bool
    reason: str
    links: Sequence[Link]


def explain(name: str, verdicts: Mapping[Variable, Verdict], program: Program) -> list[Explanation]:
    """For a lifted name, the first of its groundings with each kind of verdict."""
    name = "".join(name.split())
    chosen: dict[Kind, Verdict] = {}
    for variable, verdict in verdicts.items():
        if name.replace("@", "") in (variable.fluent, variable.name.replace("@", "")):
            chosen.setdefault(verdict.kind, verdict)
    if not chosen:
        raise unknown_name(
            name, (known for variable in verdicts for known in (variable.fluent, variable.name))
        )
    chain = _Chain(verdicts, program)
    return [Explanation(v.name, v.relevant, v.reason, list(chain.links(v))) for v in chosen.values()]


def unknown_name(name: str, known: Iterable[str]) -> InputError:
    return InputError(f"'{name}' is neither a state variable nor a dropped action{near_miss(name, known)}")


@dataclass(frozen=True)
class _Chain:
    verdicts: Mapping[Variable, Verdict]
    program: Program

    def links(self, verdict: Verdict) -> Iterator[Link]:
        return self._path(verdict) if verdict.relevant else self._causes(verdict)

    def _path(self, verdict: Verdict) -> Iterator[Link]:
        variable = verdict.variable
        while verdict.causes:
            reader = verdict.causes[0]
            body = self.program.definitions[reader.fluent].body
            text = f"The next value of `{reader.name}` depends on `{variable.name}`."
            yield Link(text, self._mention(variable, [body]) or reader.position)
            variable, verdict = reader, self.verdicts[reader]
            if not verdict.relevant:
                yield Link(f"`{reader.name}` is not stored, since {verdict.reason}.", reader.position)
                return
        if (output := verdict.output) is not None:
            lines = [line for line in self._lines() if line.position == output.position]
            text = f"{output.name[0].upper()}{output.name[1:]} depends on `{variable.name}`."
            yield Link(text, self._mention(variable, lines) or output.position)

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
        variable, definitions = verdict.variable, self.program.definitions
        if verdict.kind in (Kind.CONSTANT, Kind.DETERMINED) or (
            verdict.kind is Kind.UNREAD and not verdict.causes
        ):
            return variable.position
        readers = [definitions[cause.fluent].body for cause in verdict.causes if cause.fluent in definitions]
        others = [definition.body for name, definition in definitions.items() if name != variable.fluent]
        return self._mention(variable, readers or [*self._lines(), *others]) or variable.position

    def _lines(self) -> list[syntax.Expression]:
        program = self.program
        return [program.reward, *program.terminations, *program.preconditions, *program.invariants]

    def _mention(self, variable: Variable, lines: Iterable[syntax.Expression]) -> Position | None:
        """Where the lines first read the variable's fluent, if need be through other definitions."""
        queue, seen = list(lines), set()
        for line in queue:
            for node in syntax.subexpressions(line):
                if not isinstance(node, syntax.Reference):
                    continue
                if node.name == variable.fluent and not node.primed:
                    return node.position
                inlined = node.primed or self.program.fluents[node.name].kind is not FluentKind.STATE
                if inlined and node.name in self.program.definitions and node.name not in seen:
                    seen.add(node.name)
                    queue.append(self.program.definitions[node.name].body)
        return None
