"""The report of ``solve --method maxq``."""

from __future__ import annotations

from typing import Any

from factored_abs.hierarchy.solving.policy import Explanation
from factored_abs.hierarchy.solving.solution import RecursiveSolution
from factored_abs.model.naming import spell
from factored_abs.report.document import Block, Cell, Details, Document, Paragraph, Table, code, listed
from factored_abs.report.numbers import count, number
from factored_abs.report.verbs import solve

FORMATS = solve.FORMATS
_UNCHECKED = " Some probabilities could not be proved valid in every state; random runs met no invalid one."


def document(solution: RecursiveSolution) -> Document:
    model = solution.policy.model
    discount = "" if model.discount == 1 else f" at discount {model.discount}"
    starts = "" if model.starts.is_single else ", averaged over the starts"
    highlights: list[tuple[str, Cell]] = [("value", solution.value), ("states stored", solution.states)]
    return Document(
        f"Recursively optimal policy for {code(model.name)}",
        f"The recursively optimal value is {number(solution.value)}{discount}{starts}."
        f"{solve.first_step(solution.action)} {_loss(solution)}{_within_horizon(solution)}"
        f"{'' if solution.draws_checked else _UNCHECKED}",
        [
            Paragraph(
                "MAXQ values do not depend on time, so no horizon is used. Each task was solved in the "
                f"states where it can be called: {count(solution.states, 'state')} in all."
            ),
            Table(
                ["task", "reads", "states"],
                [[code(task.name), listed(task.variables, most=5), task.states] for task in solution.tasks],
            ),
            Details("One decision, explained", lambda: _decision(solution)),
            Details("A sample run", lambda: [solve.run_table(solution.run)]),
        ],
        highlights=highlights + ([] if solution.loss is None else [("loss", solution.loss)]),
    )


def as_json(solution: RecursiveSolution) -> dict[str, Any]:
    return {
        **solve.common_json(solution),
        "states": solution.states,
        "optimal": solution.optimal.value,
        "loss": solution.loss,
        "horizon": None,
        "conditions": sorted(solution.conditions),
        "draws_checked": solution.draws_checked,
        "tasks": [
            {"name": task.name, "relevant": task.variables, "states": task.states} for task in solution.tasks
        ],
    }


def _loss(solution: RecursiveSolution) -> str:
    optimal, loss = solution.optimal, solution.loss
    if optimal.value is None or loss is None:
        return f"What the hierarchy loses is not known: {optimal.obstacle}."
    if loss == 0:
        return "The hierarchy loses nothing against the flat optimum."
    if loss < 0:
        return (
            f"That is above the flat optimum of {number(optimal.value)}, "
            "because the root task ends before the episode does, and nothing counts after that."
        )
    return f"The hierarchy loses {number(loss)} against the flat optimum of {number(optimal.value)}."


def _within_horizon(solution: RecursiveSolution) -> str:
    """Said only where the horizon changes what the policy earns."""
    horizon, earned, stderr = solution.policy.model.horizon, solution.policy_value, solution.policy_stderr
    if horizon is None or abs(earned - solution.value) <= 4 * stderr + 1e-6 * abs(solution.value):
        return ""
    about = "about " if stderr else ""
    return (
        f" That is with no horizon: in the model's {count(horizon, 'step')}, "
        f"the policy earns {about}{number(earned)}."
    )


def _decision(solution: RecursiveSolution) -> list[Block]:
    if not solution.run:
        return [Paragraph("The root task has ended before the first step of the sample run.")]
    state = {name: value for name, value in solution.run[0].state.items() if value is not False}
    return [
        Paragraph(
            f"In the state {code('{' + spell(state) + '}')}, the value is what the action earns (V), "
            "plus what each task on the call stack earns after its child has returned (C)."
        ),
        _terms(solution.explanation),
    ]


def _terms(explanation: Explanation) -> Table:
    rows: list[list[Cell]] = [[code(term.name), term.value + 0] for term in explanation.terms]
    return Table(["term", "value"], [*rows, ["total", explanation.value]])
