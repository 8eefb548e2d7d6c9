"""State abstraction in four independent stages.

1. What is aggregated: the states of a ``ground.Ground``, or windows of history (``memory.history``).
2. The criterion, which gives a ``partition.Partition``.
3. The abstract dynamics: what a block's members, or intervals around them, may do (``dynamics``).
4. The solution concept: pessimistic, neutral or optimistic about which of those happens (``concepts``).

``families`` names the combinations that the literature has, and ``comparison`` sets them side by side.
``running`` gives them their budgets. ``reduction`` makes the abstract MDP a model of its own.
"""
