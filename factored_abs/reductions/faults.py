"""The faults of a ground model that show without running it."""

from __future__ import annotations

from factored_abs.model import build
from factored_abs.model.mdp import Model
from factored_abs.model.static.validity import draws_met, invalid_draw, is_always_invalid
from factored_abs.symbolic.starts import require_starts


def require_sound(model: Model) -> None:
    """Refuse an illegal start, and a constant invalid probability that some run is proved to meet."""
    require_starts(model)
    for draw, condition in draws_met(model, is_always_invalid).items():
        from factored_abs.reductions.draws import is_surely_met

        may_step = build.substitute(model.terminal, model.start_values) is not build.TRUE
        if (condition is build.TRUE and may_step) or is_surely_met(model, condition):
            raise invalid_draw(draw)
