"""An argument of the wrong type is an InputError, whichever public function gets it."""

import inspect
import math
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import factored_abs as fa
from factored_abs.limits import limits

FUNCTIONS = [name for name in fa.__all__ if inspect.isfunction(getattr(fa, name))]
WRONG = {
    "int": ["3", 2.5, True, None, math.nan, [3]],
    "float": ["0.5", True, None, math.nan, 1j],
    "float | None": ["0.5", True, math.nan, [1]],
    "int | None": ["3", 2.5, True],
    "bool": ["no", None, 0.5, []],
    "str": [3, None, b"x"],
    "str | None": [3, True, ["x"]],
    "PathLike": [3, None, b"x", ["x"]],
    "str | Iterable[str]": [3, None, [3], b"x"],
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_plain_parameter_refuses_other_types(name):
    function = getattr(fa, name)
    parameters = inspect.signature(function).parameters.values()
    for parameter in parameters:
        for wrong in WRONG.get(parameter.annotation, []):
            with pytest.raises(fa.InputError, match=rf"{name}\(\): {parameter.name} must be"):
                call_with(function, parameter, wrong)


def call_with(function, parameter, value):
    """Arguments are checked before anything else, so the others may be missing."""
    if parameter.kind is not parameter.VAR_POSITIONAL:
        return function(**{parameter.name: value})
    before = list(inspect.signature(function).parameters).index(parameter.name)
    return function(*[{"sweep": "check"}.get(function.__name__, fa.load("taxi")), "x"][:before], value)


@pytest.mark.parametrize("wrong", [None, 3, object()])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_nonsense_for_the_required_arguments_is_refused(name, wrong):
    parameters = inspect.signature(getattr(fa, name)).parameters.values()
    required = [p for p in parameters if p.default is p.empty and p.kind is not p.VAR_KEYWORD]
    if required:
        keywords = {p.name: wrong for p in required if p.kind is p.KEYWORD_ONLY}
        with pytest.raises(fa.InputError):
            getattr(fa, name)(*[wrong] * (len(required) - len(keywords)), **keywords)


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda: fa.load("taxi", horizon="50"), "horizon must be a number or None, not '50'"),
        (lambda: fa.load("taxi", non_fluents={"WALL(y2, x1)": None}), "non_fluents must be a dictionary"),
        (lambda: fa.check(fa.load("taxi")).save(None), "path must be a string or a path, not None"),
        (lambda: limits(seconds=math.nan), "seconds must be a number or None, not nan"),
        (lambda: limits(memory="8GiB"), "memory must be a number or None"),
    ],
)
def test_the_message_says_what_is_wanted(call, complaint):
    with pytest.raises(fa.InputError, match=complaint):
        call()


def test_numpy_scalars_paths_and_iterators_are_taken(tmp_path):
    problem = fa.load("coffee", horizon=np.int64(3), discount=np.float32(0.5), non_fluents=iter(()))
    fa.analyze(problem, prune=np.True_, why=np.array([problem.model.variables[0].name])).save(
        Path(tmp_path, "report.txt")
    )
    assert problem.model.horizon == 3


def test_a_whole_float_is_a_whole_number():
    taxi = fa.load("taxi", horizon=3)
    assert len(fa.simulate(taxi, "random", episodes=1e1, seed=np.float64(2)).returns) == 10


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_optional_parameter_refuses_an_arbitrary_object(name):
    function = getattr(fa, name)
    checked_later = ("problem", "terminal", *["starts"] * (name not in ("load", "modify")))
    for parameter in inspect.signature(function).parameters.values():
        if parameter.default is not parameter.empty and parameter.name not in checked_later:
            with pytest.raises(fa.InputError, match=f"{parameter.name} must be"):
                function(**{parameter.name: object()})


def test_checking_arguments_imports_no_solver():
    code = "import factored_abs as fa, sys; fa.analyze(fa.load('taxi'), prune=True)"
    code += "; assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_public_functions_pickle():
    assert all(pickle.loads(pickle.dumps(getattr(fa, name))) is getattr(fa, name) for name in FUNCTIONS)
