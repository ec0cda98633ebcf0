"""Generated images with objects, and their labels."""

import json
from pathlib import Path

import numpy as np
from pycocotools import mask as coco

from runner.objects import Objects
from runner.objects.numbered import masks_in, numbered_strips
from runner.objects.overlap import SAME_OBJECT, suppressed
from tests.support import save


def awkward(seed, size=(70, 90), classes=3):
    """Discs that touch, rings around discs, lines one pixel wide, lone pixels, and objects in two parts."""
    rng = np.random.default_rng(seed)
    y, x = np.indices(size)
    numbers = np.zeros(size, np.int32)
    for number in range(1, 40, 2):
        top, left = rng.integers(size)
        radius = rng.uniform(3, 14)
        distance = np.hypot(y - top, x - left)
        angle = rng.uniform(0, np.pi)
        across = (y - top) * np.cos(angle) - (x - left) * np.sin(angle)
        first, second = [
            (distance < radius, np.hypot(y - top, x - left - radius) < radius * 0.8),
            (abs(distance - radius) < 1.2, distance < radius / 3),
            ((abs(across) < 0.5) & (distance < 3 * radius), (y == top + 2) & (x == left + 3)),
            ((distance < radius) & (abs(across) > 2), (abs(across) <= 2) & (distance < radius / 2)),
        ][rng.integers(4)]
        numbers[second & (numbers == 0)] = number + 1
        numbers[first & (numbers == 0)] = number
    masks = list(masks_in([numbers]).values())
    objects = Objects.of_masks(masks, rng.integers(classes, size=len(masks)))
    return objects[suppressed(objects.boxes, objects.scores, SAME_OBJECT - 0.02)]


def as_numbers(objects, size):
    return np.concatenate(list(numbered_strips(objects, size)))


def discs(seed, size=(48, 48), count=4, radius=(4, 7)):
    """A picture of bright discs, of which the red are class 0 and the green class 1; and those objects."""
    rng = np.random.default_rng(seed)
    y, x = np.indices(size)
    numbers = np.zeros(size, np.int32)
    image = rng.integers(0, 40, (*size, 3)).astype(float)
    classes = []
    for _ in range(200):
        top, left = rng.uniform(2, np.subtract(size, 2))
        depth = 1 - np.hypot(y - top, x - left) / rng.uniform(*radius)
        if len(classes) < count and not numbers[depth > 0].any():
            classes.append(len(classes) % 2)
            numbers[depth > 0] = len(classes)
            image[..., classes[-1]] += np.where(depth > 0, 110 + 100 * depth, 0)
    return image.astype(np.uint8), Objects.of_masks(list(masks_in([numbers]).values()), classes)


def write_numbered(folder=".", images=20, **traits):
    folder = Path(folder).absolute()
    for index in range(images):
        image, objects = discs(index, **traits)
        save(folder / f"images/{index}.png", image)
        save(folder / f"labels/{index}.png", as_numbers(objects, image.shape[:2]))
    return [f"data.images={folder}/images", f"data.targets={folder}/labels"]


def as_coco(objects_by_image, size, names=("red", "green")):
    annotations = []
    for image, objects in enumerate(objects_by_image):
        for row in range(len(objects)):
            annotation = {
                "id": len(annotations) + 1,
                "image_id": image,
                "category_id": 7 + int(objects.classes[row]),
                "bbox": [*objects.boxes[row, :2], *objects.sides[row]],
                "area": objects.areas[row],
                "iscrowd": int(objects.roles[row] == 1),
                "score": objects.scores[row],
            }
            if objects.masks[row]:
                runs = coco.encode(np.asfortranarray(as_numbers(objects[[row]], size).astype(np.uint8)))
                annotation["segmentation"] = runs | {"counts": runs["counts"].decode()}
            annotations.append(annotation)
    sides = {"height": size[0], "width": size[1]}
    return {
        "info": {},
        "images": [{"id": index, "file_name": f"{index}.png", **sides} for index in range(len(objects_by_image))],
        "categories": [{"id": 7 + index, "name": name} for index, name in enumerate(names)],
        "annotations": annotations,
    }


def write_coco(folder=".", images=20, **traits):
    folder = Path(folder).absolute()
    scenes = [discs(index, **traits) for index in range(images)]
    for index, (image, _) in enumerate(scenes):
        save(folder / f"images/{index}.png", image)
    content = as_coco([objects for _, objects in scenes], scenes[0][0].shape[:2])
    (folder / "objects.json").write_text(json.dumps(content))
    return [f"data.images={folder}/images", f"data.targets={folder}/objects.json"]
