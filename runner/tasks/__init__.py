"""The tasks, with a folder for each. All that differs between them is here; `task.py` says what one consists of."""

from runner.findings import choose_from, refusal
from runner.tasks import classification, image_to_image, multi_label, objects, regression, segmentation
from runner.tasks.task import Task

TASKS: dict[str, Task] = {
    "segmentation": segmentation.TASK,
    "classification": classification.TASK,
    "multi_label": multi_label.TASK,
    "regression": regression.TASK,
    "image_to_image": image_to_image.TASK,
    "instances": objects.INSTANCES,
    "detection": objects.DETECTION,
}


def task_named(name: str) -> Task:
    if name not in TASKS:
        raise refusal("config-value", f"task={name} is not a task", choose_from(name, list(TASKS), prefix="task="))
    return TASKS[name]
