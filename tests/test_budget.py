import math

import pytest

from factored_abs.budget import Budget, OverBudgetError
from factored_abs.errors import LimitError
from factored_abs.limits import limits


def test_an_overdrawn_budget_stays_so_but_a_refused_prepayment_is_free():
    budget = Budget(10)
    with pytest.raises(OverBudgetError, match="a table"):
        budget.prepay(11, "a table")
    budget.prepay(10)
    for cost in (1, 0):
        with pytest.raises(OverBudgetError):
            budget.spend(cost)


@pytest.mark.parametrize("whole", [100, math.inf])
def test_a_part_that_fails_is_charged_to_the_whole(whole):
    budget = Budget(whole, error=KeyError)
    with pytest.raises(KeyError), budget.at_most(5), budget.at_most(50):
        budget.spend(6)
    assert (budget.left, budget.spent) == (whole - 6, 6)


def test_spending_checks_the_time_limit():
    with pytest.raises(LimitError, match="while searching"), limits(seconds=1e-9):
        Budget(doing="searching").spend(1)
