"""The report of ``simulate``."""

from __future__ import annotations

from typing import Any

from factored_abs.policies.evaluation.simulation import Simulation
from factored_abs.report.document import Block, Details, Document, Paragraph, Table, code
from factored_abs.report.numbers import count, number
from factored_abs.report.verbs.solve import objective, run_table


def document(result: Simulation) -> Document:
    episodes = len(result.returns)
    row = [episodes, result.steps, result.mean, result.stderr, result.returns.min(), result.returns.max()]
    blocks: list[Block] = [Table(["episodes", "steps", "mean", "stderr", "least", "greatest"], [row])]
    if result.unfinished:
        episodes_left = count(result.unfinished, "episode")
        blocks.append(
            Paragraph(f"{episodes_left} did not end, and stopped where nothing more can be earned.")
        )
    if result.policy_discount != result.model.discount:
        discounts = f"{result.policy_discount}, not {result.model.discount}"
        blocks.append(Paragraph(f"The policy was found for the discount {discounts}."))
    policy = f"the policy {code(result.policy)}" if result.policy else "the policy"
    return Document(
        f"Simulation of {code(result.model.name)}",
        f"The mean return of {policy} is {number(result.mean)} with a standard error of "
        f"{number(result.stderr)}, {objective(result.model)}.",
        [*blocks, Details("A sample run", [run_table(result.run)])],
        highlights=[("mean return", result.mean), ("standard error", result.stderr), ("episodes", episodes)],
    )


def as_json(result: Simulation) -> dict[str, Any]:
    return {
        "mean": result.mean,
        "stderr": result.stderr,
        "episodes": len(result.returns),
        "steps": result.steps,
        "unfinished": result.unfinished,
        "policy_discount": result.policy_discount,
    }
