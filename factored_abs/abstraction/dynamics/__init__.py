"""Abstract dynamics as uncertainty sets, under one operator.

The planner picks an action, and nature picks what the block does from a set. With q(s, a) the reward of a
member s plus the discounted value of the next block, a solution concept turns each set into a number:

    =============  =========================  ===========  =========  ==========
    dynamics       v(b)                       pessimistic  neutral    optimistic
    =============  =========================  ===========  =========  ==========
    ``Members``    max_a concept_s q(s, a)    robust       weighted   robust
    ``Intervals``  the same, on a wider set   interval     weighted   interval
    ``Game``       concept_s max_a q(s, a)    game         projected  game
    =============  =========================  ===========  =========  ==========
"""

from factored_abs.abstraction.dynamics.intervals import Intervals
from factored_abs.abstraction.dynamics.sets import Dynamics, Game, Members

__all__ = ["Dynamics", "Game", "Intervals", "Members"]
