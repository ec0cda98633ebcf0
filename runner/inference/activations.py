"""Between a model's raw outputs and its probabilities or values, in NumPy."""

from collections.abc import Callable

import numpy as np

from runner.findings import refusal
from runner.plan.schema import Plan
from runner.tasks.chances import sigmoid, softmax

_Function = Callable[[np.ndarray], np.ndarray]


def _log(chances: np.ndarray) -> np.ndarray:
    return np.asarray(np.log(np.maximum(chances, np.finfo(np.float32).tiny)))


def logit(chances: np.ndarray) -> np.ndarray:
    return np.asarray(_log(chances) - _log(1 - chances))


_ACTIVATIONS: dict[str, _Function] = {"softmax": softmax, "sigmoid": sigmoid, "linear": np.asarray}
_INVERSES: dict[str, _Function] = {"softmax": _log, "sigmoid": logit, "linear": np.asarray}


def activated(outputs: np.ndarray, plan: Plan) -> np.ndarray:
    return _by_target(outputs, plan, _activation)


def before_activation(values: np.ndarray, plan: Plan) -> np.ndarray:
    """Outputs that would give these probabilities or values."""
    return _by_target(values, plan, _inverse)


def _by_target(values: np.ndarray, plan: Plan, function_for: Callable[[str], _Function]) -> np.ndarray:
    by_target = plan.example.split_outputs(values)
    results = [function_for(parts.objective.activation)(by_target[name]) for name, parts in plan.parts.items()]
    return results[0] if len(results) == 1 else np.concatenate(results, axis=-1)


def _activation(name: str) -> _Function:
    if name in _ACTIVATIONS:
        return _ACTIVATIONS[name]
    import keras

    return lambda outputs: np.asarray(keras.activations.get(name)(outputs))


def _inverse(name: str) -> _Function:
    if name not in _INVERSES:
        raise refusal("ensemble", f"runs that end in {name} cannot be scored together", "evaluate each run by itself")
    return _INVERSES[name]
