"""What users hold survives pickle, deepcopy and process pools."""

import copy
import io
import math
import multiprocessing
import pickle

import pytest

import factored_abs as fa
from factored_abs.model import build
from factored_abs.model.expr import BOOL, INT, REAL, Draw, Op, Type, Variable, intern, walk


def pickled(thing):
    return pickle.loads(pickle.dumps(thing))


COPIES = pytest.mark.parametrize("copied", [pickled, copy.deepcopy])


def chain(length):
    nodes = [Variable("x")]
    for _ in range(length):
        nodes.append(intern(Op.AND, BOOL, (nodes[-1], nodes[len(nodes) // 2])))
    return nodes


@COPIES
def test_built_in_types_and_constants_stay_themselves(copied):
    for thing in (BOOL, INT, REAL, build.TRUE, build.ZERO, build.constant(0.1), build.constant(math.nan)):
        assert copied(thing) is thing
    assert copied(Type("bool", ("@yes", "@no"))).labels == ("@yes", "@no")


@COPIES
def test_nodes_stay_interned_and_draws_stay_apart(copied):
    x = Variable("x", type=REAL)
    one, other = (build.bernoulli(x, Draw("Bernoulli")) for _ in range(2))
    x, one, other, both = copied((x, one, other, build.all_of([one, other])))
    assert one is not other
    assert both is build.all_of([one, other])
    assert (both.reads, both.random) == ({x}, True)


def test_variables_keep_their_order_and_later_ones_follow():
    first, second = Variable("first"), Variable("second")
    second.index += 10**6  # As if from a process that has made more variables than this one.
    second, first = pickled([second, first])
    assert first < second < Variable("third")


@COPIES
@pytest.mark.parametrize("order", [1, -1])
def test_a_deep_graph_needs_no_recursion(copied, order):
    nodes = copied(chain(10_000)[::order])[::order]
    assert list(walk(nodes[-1:])) == nodes


def test_a_pickle_is_linear_in_the_graph_even_while_another_pickler_lives():
    nodes = chain(10_000)
    other = pickle.Pickler(io.BytesIO())
    other.dump(nodes[-2])
    assert len(pickle.dumps(nodes[::-1])) < 100 * len(nodes)


class Awkward(fa.InputError):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")
        self.second = second


@COPIES
def test_errors_keep_their_text_and_attributes(copied):
    with pytest.raises(fa.InputError) as located:
        fa.load("taxi", starts="pasenger")
    for error in (located.value, fa.LimitError("too long"), Awkward(1, 2)):
        assert (type(copied(error)), str(copied(error))) == (type(error), str(error))
    assert copied(Awkward(1, 2)).second == 2


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods()[:2])
def test_a_checked_problem_gets_the_same_verdicts_in_a_pool(method):
    problems = [fa.load(name) for name in ("coffee", "taxi")]
    for problem in problems:
        fa.check(problem)
    with multiprocessing.get_context(method).Pool(1) as pool:
        results = pool.map_async(fa.analyze, problems).get(100)
    assert [result.to_json() for result in results] == [fa.analyze(p).to_json() for p in problems]
