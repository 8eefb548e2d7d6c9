"""``factored_abs.discover``."""

from __future__ import annotations

from factored_abs.api.given import ModelLike, as_model
from factored_abs.hierarchy.discovery.search import Discovery, discover_hierarchy


def discover(problem: ModelLike) -> Discovery:
    """Propose a MAXQ hierarchy from the model, and measure its tables and its loss.

    Of a hierarchy that the problem has, only the ``starts`` count. The result's ``text`` is the block, which
    ``save("FILE.rddl")`` writes, and its ``problem`` is ready for ``maxq``, ``solve`` and ``learn``. Where
    there is no useful hierarchy, ``found`` is false and ``reason`` says why.
    For a subtask or an approximation, the hierarchy and all its figures are those of that model.

    >>> import factored_abs as fa
    >>> discovery = fa.discover(fa.load("taxi"))
    >>> discovery.report.abstracted, discovery.loss
    (513, 0.0)
    """
    return discover_hierarchy(as_model(problem))
