"""What a set of volumes has in common: the size of a voxel, and the scale of the values."""

import math
from collections.abc import Sequence

import numpy as np

from runner.config.schema import JobConfig
from runner.data.bands import Bands, read_bands
from runner.data.labels.masks.facts import MaskFacts
from runner.data.opener import Opener
from runner.data.survey.layers import pooled_stats
from runner.data.survey.samples import Surveyed, read_options
from runner.findings import Findings, refusal
from runner.plan.schema import Reasons
from runner.plan.sections import Spacing
from runner.support.text import counted
from runner.tasks import task_named

THICK = 3  # slices that are so many times as far apart as a pixel is wide
_MOST_RESAMPLING = 1000  # times as many voxels
_AIR = -900  # Hounsfield units, which no other kind of scan reaches
_BODY = -500
_MOSTLY = 0.8
_MOST_READ = 20  # volumes
_MOST_VALUES = 100_000  # from each strip


def check_one_rank(samples: Sequence[Surveyed]) -> None:
    volumes = [surveyed.name for surveyed in samples if len(surveyed.size) == 3]
    if 0 < len(volumes) < len(samples):
        planes = [surveyed.name for surveyed in samples if len(surveyed.size) == 2]
        message = f"{len(volumes):,} of {counted(len(samples), 'sample')} are volumes, and the others are planes"
        raise refusal(
            "size-mismatch", message, "narrow the paths to one kind", volumes if len(volumes) < len(planes) else planes
        )


def check_keys(config: JobConfig, rank: int) -> None:
    data = config.data
    if data.size != "auto" and len(data.size) != rank:
        fix = "set data.size=[DEPTH,HEIGHT,WIDTH]" if rank == 3 else "set data.size=[HEIGHT,WIDTH]"
        raise refusal("fit", f"data.size has {len(data.size)} sides, and the samples have {rank}", fix)
    if rank == 3 and not task_named(config.task).dense and data.fit not in ("auto", "resize"):
        raise refusal("fit", "a volume that has one label is resized whole", "set data.fit=auto")
    for_volumes = {
        "data.spacing": data.spacing != "auto",
        "data.normalize": data.normalize == "volume",
        "model.by_slices": config.model.by_slices is True,
    }
    for key, is_set in for_volumes.items():
        if is_set and rank == 2:
            raise refusal("key-unused", f"{key} is for volumes, and the samples are planes", f"remove it with ~{key}")
    for_planes = [f"augment.{name}" for name in ("randaugment", "erase", "cutmix") if config.augment.asks_for(name)]
    if rank == 3 and for_planes:
        raise refusal("augment", f"{for_planes[0]} is for planes", f"remove it with ~{for_planes[0]}")


def by_slices(config: JobConfig) -> bool:
    """Only a U-Net from scratch exists in three dimensions."""
    model = config.model
    needs_planes = model.kind in ("hybrid", "fpn") or (model.kind != "custom" and bool(model.declared_encoder))
    if needs_planes and (model.by_slices is False or not task_named(config.task).dense):
        message = "encoders, model=hybrid and model=fpn see volumes only by slices, for a target on each voxel"
        raise refusal("model", message, "set model=auto model.encoder=auto")
    return needs_planes or model.by_slices is True


def common_spacing(
    samples: Sequence[Surveyed], train: Sequence[Surveyed], config: JobConfig, reasons: Reasons, findings: Findings
) -> Spacing | None:
    """As nnU-Net chooses it (Isensee et al., 2021). None if no file has one."""
    declared = config.data.spacing
    known = np.array([surveyed.spacing for surveyed in train if surveyed.spacing])
    if not len(known):
        if declared != "auto":
            fix = "save them with their calibration, or remove it with ~data.spacing"
            raise refusal("key-unused", "data.spacing is set, and no volume says how large its voxels are", fix)
        return None
    if lacking := [surveyed.name for surveyed in samples if not surveyed.spacing]:
        message = f"{counted(len(lacking), 'volume', 'do')} not say how large a voxel is, and are taken as they are"
        findings.warn("spacing", message, "save them with their calibration", lacking)

    spacing = np.median(known, axis=0)
    reasons["spacing"] = "the median of the training split"
    if declared != "auto":
        spacing = np.array(declared)
        reasons["spacing"] = "declared"
    elif spacing.max() > THICK * np.median(spacing):
        spacing[spacing.argmax()] = np.quantile(known[:, spacing.argmax()], 0.1)
        reasons["spacing"] += ", and between slices that of its finer volumes"

    growths = {surveyed.name: math.prod(surveyed.spacing / spacing) for surveyed in samples if surveyed.spacing}
    if odd := [name for name, growth in growths.items() if not 1 / _MOST_RESAMPLING < growth < _MOST_RESAMPLING]:
        message = f"the voxels of {counted(len(odd), 'volume')} are over {_MOST_RESAMPLING:,} times too large or small"
        raise refusal(
            "spacing", message, "check the units in their headers, and that data.spacing is in millimetres", odd
        )
    return tuple(spacing.tolist())


def normalizes_by_volume(config: JobConfig) -> bool:
    """A target image may depend on how bright its input is, and a transform expects raw values."""
    if config.data.normalize == "volume" and config.transforms:
        raise refusal(
            "normalize", "transforms take raw values, and not standardised ones", "set data.normalize=standard"
        )
    is_usual = config.task != "image_to_image" and not config.transforms
    return config.data.normalize == "volume" or (config.data.normalize == "auto" and is_usual)


def with_intensities(
    bands: Bands, train: Sequence[Surveyed], inherited: Bands | None, config: JobConfig, reasons: Reasons
) -> Bands:
    """As `data.normalize=volume` would have them."""
    if inherited and len(inherited.intensities) == len(bands.selected):
        reasons["normalize"] = "as in train.init_from"
        return bands.replace(intensities=inherited.intensities)

    lows = np.array([pooled_stats([surveyed.images], bands).low for surveyed in train])
    is_ct = (lows < _AIR).mean(axis=0) >= _MOSTLY
    if not is_ct.any():
        reasons["normalize"] = "each by its own mean and spread, as their scales are arbitrary"
        return bands.replace(intensities=(None,) * len(is_ct))

    values = _foreground(train, bands, int(is_ct.argmax()), config)
    intensities = []
    for of_band, has_units in zip(values.T, is_ct, strict=True):
        low, high = np.quantile(of_band, [0.005, 0.995]).tolist()
        spread = float(of_band.std()) or 1.0
        # With some room, so that a structure of one density still differs from what is around it.
        intensities.append((low - spread, high + spread, float(of_band.mean()), spread) if has_units else None)
    reasons["normalize"] = "CT, clipped and standardised by what is labelled in the training split"
    return bands.replace(intensities=tuple(intensities))


def _foreground(train: Sequence[Surveyed], bands: Bands, ct_band: int, config: JobConfig) -> np.ndarray:
    """Some voxels × the bands: those under the masks, or without any those of the body."""
    labelled = []
    body = []
    with Opener(read_options(config.data)) as opener:
        for surveyed in train[:: math.ceil(len(train) / _MOST_READ)]:
            images, target = opener.open(surveyed.sample)
            for strip in images[0].strips(surveyed.sample.window):
                values = read_bands(images, strip, bands)
                is_present = ~np.isnan(values).any(axis=-1)
                body.append(_some(values[is_present & (values[..., ct_band] > _BODY)]))
                if target and isinstance(surveyed.target, MaskFacts):
                    labelled.append(_some(values[is_present & target.read_stored(strip).any(axis=-1)]))
    return np.concatenate(labelled if sum(map(len, labelled)) else body).astype(np.float64)


def _some(values: np.ndarray) -> np.ndarray:
    return values[:: 1 + len(values) // _MOST_VALUES]
