"""Follows shape and value range through the declared transforms."""

from collections.abc import Sequence

from pydantic import ValidationError

from runner.config.schema import Component
from runner.findings import Findings, choose_from, refusal
from runner.plan.sections import Geometry
from runner.support import usercode
from runner.transforms import TRANSFORMS, filters, values
from runner.transforms.base import Signal, Transform


def built_in(component: Component) -> Transform:
    if component.name not in TRANSFORMS:
        fix = f"{choose_from(component.name, list(TRANSFORMS))}; or name your own as file.py:function"
        raise refusal("transform", f"transforms: {component.name} is not built in", fix)
    kind = TRANSFORMS[component.name]
    try:
        transform = kind.model_validate(component.args)
    except ValidationError as error:
        problems = "; ".join(f"{problem['loc'][0]}: {problem['msg'].lower()}" for problem in error.errors()[:3])
        fix = f"its arguments are {', '.join(kind.model_fields)}"
        raise refusal("transform", f"transforms: {component.name}: {problems}", fix) from error
    return transform


def check_names(declared: Sequence[Component], findings: Findings) -> None:
    for component in declared:
        if not usercode.is_reference(component.name):
            with findings.collecting():
                built_in(component)


def settle(component: Component, signal: Signal, geometry: Geometry) -> tuple[Component, Signal]:
    """A built-in step with all its arguments, and what comes out of it."""
    transform = built_in(component).settled(signal)
    try:
        if geometry.rank == 3 and isinstance(transform, filters.Filter | values.PerImage | values.Percentile):
            raise ValueError("it works on planes")
        if isinstance(transform, filters.Filter) and transform.reach >= min(geometry.size):
            raise ValueError("its kernel is larger than the image")
        output = transform.output(signal)
    except ValueError as error:
        message = f"transforms: {component.name} does not suit its input: {error}"
        raise refusal("transform", message, "change its arguments, or the steps before it") from error
    return component.model_copy(update={"args": transform.model_dump(mode="json")}), output


def plan_transforms(
    declared: Sequence[Component], signal: Signal, geometry: Geometry, findings: Findings
) -> tuple[tuple[Component, ...], int | None]:
    """The steps and the channels they leave. From the user's first own step on, only tracing can tell."""
    steps = list(declared)
    per_image = [step.name for step in steps if TRANSFORMS.get(step.name) in (values.PerImage, values.Percentile)]
    if geometry.fit == "tile" and per_image:
        message = f"{per_image[0]} sees one tile at a time, so tiles of an image are scaled differently"
        findings.warn("transform", message, "use clip and data.normalize, which are the same everywhere")
    for position, step in enumerate(steps):
        if usercode.is_reference(step.name):
            return tuple(steps), None
        steps[position], signal = settle(step, signal, geometry)
    return tuple(steps), signal.channels
