"""A sweep's trials by setting: the values of all its keys but the folds and seeds."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from runner.runs.repeats import Spread, is_repeat_key
from runner.sweep.template import Values

if TYPE_CHECKING:
    from runner.sweep.study import Outcome


class Setting(NamedTuple):
    values: Values
    trials: list["Outcome"]

    @property
    def scores(self) -> list[float]:
        return [each.score for each in self.trials if each.state == "finished" and each.score is not None]

    @property
    def spread(self) -> Spread | None:
        return Spread.of(self.scores) if self.scores else None

    def as_json(self) -> dict[str, Any]:
        figures = self.spread._asdict() if self.spread else dict.fromkeys(Spread._fields)
        numbers = sorted(each.number for each in self.trials)
        return {"values": self.values, **figures, "finished": len(self.scores), "trials": numbers}


def ranked_settings(outcomes: Sequence["Outcome"], direction: str, has_repeats: bool) -> list[Setting]:
    """Best mean first. A setting that lacks some repeats comes after the others, as it may lack the hardest fold."""
    by_values: dict[tuple[tuple[str, str], ...], Setting] = {}
    for each in outcomes:
        values = {key: value for key, value in each.values.items() if not (has_repeats and is_repeat_key(key))}
        by_values.setdefault(tuple(values.items()), Setting(values, [])).trials.append(each)
    sign = -1 if direction == "max" else 1
    return sorted(
        by_values.values(), key=lambda each: (-len(each.scores), sign * each.spread.mean if each.spread else 0)
    )
