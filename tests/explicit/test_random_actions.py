"""Every legal action is equally likely, whether it is found by rejection or from a list."""

import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

import factored_abs as fa
from factored_abs.explicit.explore import explore
from factored_abs.explicit.stepping import random_actions
from factored_abs.explicit.stepping.actions import LegalActions
from tests.models import problem_of, random_problem, seeds

COURSES = """
domain courses {
    types { course : object; };
    pvariables {
        passed(course) : { state-fluent, bool, default = false };
        take(course) : { action-fluent, bool, default = false };
    };
    cpfs { passed'(?c) = passed(?c) | take(?c); };
    reward = sum_{?c : course} take(?c);
    action-preconditions {
        forall_{?c : course} [take(?c) => ~passed(?c)];
        [sum_{?c : course} take(?c)] <= MOST;
    };
}
non-fluents all { domain = courses; objects { course : {NAMES}; }; }
instance degree { domain = courses; non-fluents = all; horizon = 2; discount = 1.0; }
""".replace("NAMES", ", ".join(f"c{number}" for number in range(60)))


@given(seeds, st.sampled_from([0, 1, 32]))
def test_each_legal_action_is_equally_likely(seed, rounds):
    model, rng = random_problem(seed, actions=30, preconditions=True).model, np.random.default_rng(seed)
    mdp, legal = explore(model), LegalActions(model)
    states = mdp.states.values(np.flatnonzero(np.diff(mdp.offsets))[-3:])
    offsets, numbers = legal(states)
    drawn = random_actions.RandomActions(model, 0, rounds).stream(rng)(np.tile(states, (1500, 1)))
    for place in range(len(states)):
        counts = Counter(map(tuple, drawn[place :: len(states)]))
        assert set(counts) == set(
            map(tuple, legal.joint_actions[numbers[offsets[place] : offsets[place + 1]]])
        )
        assert len(counts) == 1 or chisquare([*counts.values()]).pvalue > 1e-6


@pytest.mark.parametrize("most", [8, 60])
def test_there_may_be_far_too_many_to_list(most):
    ways = [math.comb(60, taken) for taken in range(most + 1)]
    result = fa.simulate(problem_of(COURSES.replace("MOST", str(most)), horizon=1), "random")
    assert result.mean == pytest.approx(np.average(range(most + 1), weights=ways), abs=5 * result.stderr)
