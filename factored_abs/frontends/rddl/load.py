"""From files or text to a checked ``Program``."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from factored_abs.errors import InputError, Position, Source
from factored_abs.frontends.rddl.checking import instance, scope
from factored_abs.frontends.rddl.checking.checker import Checker
from factored_abs.frontends.rddl.checking.declarations import declare
from factored_abs.frontends.rddl.checking.definitions import check_definitions, random_fluents
from factored_abs.frontends.rddl.checking.faults import Faults
from factored_abs.frontends.rddl.checking.instance import Facts, check_facts, require_values
from factored_abs.frontends.rddl.checking.selection import Selection, select
from factored_abs.frontends.rddl.checking.tasks import check_hierarchy
from factored_abs.frontends.rddl.checking.vocabulary import Vocabulary
from factored_abs.frontends.rddl.parsing.blocks import CPFS, PRECONDITIONS, Block
from factored_abs.frontends.rddl.parsing.parser import parse_expression, parse_facts, parse_file
from factored_abs.frontends.rddl.program import Kind, Program
from factored_abs.frontends.rddl.syntax import Expression, Literal
from factored_abs.options import source_name


@dataclass(frozen=True)
class Overrides:
    """What options choose or replace in the files."""

    horizon: float | None = None
    """A whole number, or ``math.inf`` for no horizon."""
    discount: float | None = None
    non_fluents: Sequence[str] = ()
    """Assignments such as ``COST(a)=2``."""
    starts: str | None = None
    instance: str | None = None
    """The name of the instance to use, if the files hold several."""


_AS_WRITTEN = Overrides()


def load_sources(
    sources: Sequence[Source], overrides: Overrides = _AS_WRITTEN, fallbacks: Sequence[Source] = ()
) -> Program:
    """Parse and check. A block of ``fallbacks`` is used only if ``sources`` hold none of its kind."""
    if not (sources or fallbacks):
        raise InputError("no model was given")
    faults = Faults()
    selection = select(_blocks(sources), _blocks(fallbacks), overrides.instance, faults)
    program = _check(selection, overrides, faults)
    faults.raise_any()
    return program


def expression(program: Program, source: Source) -> Expression:
    """Parse and check an expression, of any type, over the program's state."""
    checker = _checker(program)
    node = checker.check(parse_expression(source), None, scope.of_state(source.name))
    checker.faults.raise_any()
    return node


def with_hierarchy(program: Program, source: Source) -> Program:
    """The program with the source's one ``hierarchy`` block, and its ``starts``, in place of its own."""
    [block], checker = parse_file(source), _checker(program)
    changed = replace(
        program, starts=_starts(block, None, checker), hierarchy=check_hierarchy(block, checker)
    )
    checker.faults.raise_any()
    return changed


def _checker(program: Program) -> Checker:
    checker = Checker(Vocabulary(program.types, program.supertypes, program.fluents, Faults()))
    checker.random = random_fluents(program.definitions, program.fluents)
    return checker


def _blocks(sources: Sequence[Source]) -> list[Block]:
    blocks = []
    for index, source in enumerate(sources):
        if any(source.name == other.name and source.text == other.text for other in sources[:index]):
            raise InputError(f"'{source.name}' is given twice")
        if not (found := parse_file(source)):
            raise InputError("there is no RDDL here: the text is empty, or all comments", Position(source, 0))
        blocks += found
    return blocks


def _check(selection: Selection, overrides: Overrides, faults: Faults) -> Program:
    """The program, which is meaningless if faults were reported."""
    domain = selection.domain
    vocabulary = declare(selection, faults)
    checker = Checker(vocabulary)
    definitions = check_definitions([line for name in CPFS for line in domain.lines(name)], checker)

    def conditions(place: scope.Scope, *sections: str) -> tuple[Expression, ...]:
        return tuple(checker.check(line, "bool", place) for name in sections for line in domain.lines(name))

    starts = _starts(selection.hierarchy, overrides.starts, checker)
    facts = _facts(selection, overrides.non_fluents, vocabulary, needs_start=starts is None)
    return Program(
        domain=domain.name.text,
        instance=selection.instance.name.text if selection.instance else None,
        types=vocabulary.types,
        supertypes=vocabulary.supertypes,
        fluents=vocabulary.fluents,
        definitions=definitions,
        reward=_reward(domain, checker),
        preconditions=conditions(scope.PRECONDITION, *PRECONDITIONS),
        invariants=conditions(scope.of_state("a state invariant"), "state-invariants"),
        terminations=_terminations(selection, checker),
        facts=facts,
        starts=starts,
        max_actions=_finite(instance.MAX_ACTIONS.read(selection.instance, None, faults)),
        horizon=_finite(instance.HORIZON.read(selection.instance, overrides.horizon, faults)),
        discount=float(instance.DISCOUNT.read(selection.instance, overrides.discount, faults)),
        hierarchy=check_hierarchy(selection.hierarchy, checker) if selection.hierarchy else None,
        warnings=tuple(faults.warnings),
    )


def _reward(domain: Block, checker: Checker) -> Expression:
    if written := domain.setting("reward"):
        return checker.check(written, "real", scope.REWARD)
    checker.faults.error(f"domain '{domain.name.text}' has no 'reward'", domain.name.position)
    return Literal(domain.name.position, 0)


def _terminations(selection: Selection, checker: Checker) -> tuple[Expression, ...]:
    """The domain's ``termination`` lines, and the instance's ``horizon = terminate-when (...)``."""
    lines = list(selection.domain.lines("termination"))
    if selection.instance and isinstance(until := selection.instance.setting("horizon"), Expression):
        lines.append(until)
    return tuple(checker.check(line, "bool", scope.of_state("a termination condition")) for line in lines)


def _starts(hierarchy: Block | None, override: str | None, checker: Checker) -> Expression | None:
    written = [hierarchy.setting("starts")] if hierarchy else []
    if override is not None:
        written.append(parse_expression(Source(source_name("starts"), override)))
    checked = [checker.check(node, "bool", scope.of_state("a start condition")) for node in written if node]
    return checked[-1] if checked else None


def _facts(
    selection: Selection, assignments: Sequence[str], vocabulary: Vocabulary, needs_start: bool
) -> Facts:
    lines = [line for block in selection.data for line in block.lines("non-fluents")]
    facts = check_facts(lines, Kind.NON_FLUENT, vocabulary)
    for assignment in assignments:
        replaced = check_facts(
            parse_facts(Source(source_name("non_fluents"), assignment)), Kind.NON_FLUENT, vocabulary
        )
        for name, values in replaced.items():
            facts.setdefault(name, {}).update(values)
    if selection.instance:
        facts |= check_facts(selection.instance.lines("init-state"), Kind.STATE, vocabulary)
        if not vocabulary.faults.errors:
            require_values(facts, Kind.NON_FLUENT, vocabulary, selection.data[0].name.position)
            if needs_start:
                require_values(facts, Kind.STATE, vocabulary, selection.instance.name.position)
    return facts


def _finite(count: float) -> int | None:
    return None if count == math.inf else int(count)
