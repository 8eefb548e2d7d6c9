"""Shared draws that need not multiply the branches of a choice do not."""

import numpy as np
import pytest

from factored_abs.explicit.stepping.step import SuccessorGenerator
from tests.models import problem_of


def farm(wet, ripe):
    return problem_of(f"""domain farm {{
        types {{ plot : object; sky : {{@sun, @cloud, @rain}}; }};
        pvariables {{
            wet(plot) : {{ state-fluent, bool, default = false }};
            ripe(plot) : {{ state-fluent, bool, default = false }};
            weather(plot) : {{ interm-fluent, sky }};
            uncover(plot) : {{ action-fluent, bool, default = false }};
        }};
        cpfs {{
            weather(?p) = Discrete(sky, @sun : 0.5, @cloud : 0.3, @rain : 0.2);
            wet'(?p) = {wet};
            ripe'(?p) = {ripe};
        }};
        reward = sum_{{?p : plot}} uncover(?p) * (weather(?p) == @sun) * (weather(?p) ~= @rain);
    }}
    instance one {{
        domain = farm; objects {{ plot : {{{", ".join(f"p{i}" for i in range(30))}}}; }};
        horizon = 2; discount = 1.0;
    }}""").model


@pytest.mark.parametrize(
    ("wet", "ripe", "count"),
    [
        ("weather(?p) == @rain | (wet(?p) ^ weather(?p) == @cloud)", "wet(?p)", 1),
        ("uncover(?p) ^ weather(?p) == @rain", "uncover(?p) ^ weather(?p) == @sun", 9),
    ],
)
def test_thirty_shared_draws_make_few_branches(wet, ripe, count):
    step = SuccessorGenerator(farm(wet, ripe))
    state, action = np.zeros((1, 60), int), (np.arange(30) < 2)[None]
    branches = step.branches(np.hstack([step.states.pack(state), step.actions.pack(action)]))
    assert (len(branches.products), branches.rewards[0]) == (count, pytest.approx(1))
