"""The `data` group."""

import codecs
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from runner.config.schema.base import Auto, Count, Fraction, Index, OneOrMore, Section, key, section

Paths = Annotated[tuple[str, ...], OneOrMore]
Names = str | Annotated[tuple[str, ...], Field(min_length=1)]
Label = Annotated[int | str | tuple[int | str, ...], Field(union_mode="smart")]
Band = Index | Annotated[str, Field(strict=True, pattern=r"[^-+\d.]")]
Number = Annotated[float, Field(allow_inf_nan=True)]
Millimetres = Annotated[float, Field(gt=0, allow_inf_nan=False)]
RawType = Literal["uint8", "int8", "uint16", "int16", "int32", "int64", "float16", "float32", "float64"]
_TABLES = ("manifest",)
_RECORDS = ("tfrecord", "arrays")
_SHARD_TABLES = ("parquet", "webdataset")
_WITH_COLUMNS = (*_TABLES, *_SHARD_TABLES)


def _square(value: Any) -> Any:
    return (value, value) if isinstance(value, int) else value


def _known_encoding(name: str) -> str:
    try:
        return name if name == "auto" else codecs.lookup(name).name
    except LookupError:
        raise ValueError("name an encoding that Python knows, such as utf-8, cp1250 or shift_jis") from None


class SplitConfig(Section):
    val: Fraction = key(0.15, "Share of the samples used for validation; 0 turns it off.")
    test: Fraction = key(0.15, "Share of the samples used for the test; 0 turns it off.")
    seed: Index = key(0, "Fixes the split, apart from the job's `seed`.")
    group: str | None = key(
        None, "Regex on the path. Samples with the same match (or capture) share a split.", read="literal"
    )
    block: Auto | Index = key(
        "auto", "Cut scenes into blocks of this many pixels a side, which are then the samples; 0 never does."
    )
    lists: dict[Literal["train", "val", "test"], Paths] | Paths | None = key(
        None,
        "Text files of sample names: by split, or named after their splits. By default those beside the data are used; "
        "`[]` uses none.",
        read="path",
    )
    leak_search: bool = key(
        True, "Keep overlapping tiles, near-copies, neighbouring frames and a subject's samples on one side of a split."
    )
    folds: Annotated[int, Field(ge=2)] | None = key(None, "Cross-validate in this many folds.")
    fold: Index = key(0, "The fold used for validation, counted from 0.")


class ColumnsConfig(Section):
    image: Paths = key((), "Column of the images; several are stacked as bands.", read="literal", kinds=_WITH_COLUMNS)
    target: Names | None = key(
        None,
        "Column of the targets. A list names a 0/1 column for each class, or several measurements.",
        read="literal",
        kinds=_WITH_COLUMNS,
    )
    separator: Annotated[str, Field(min_length=1)] | None = key(
        None, "What stands between the labels in a cell, for `multi_label`; by default found.", read="literal"
    )
    split: str | None = key(None, "Column of the splits.", read="literal", kinds=(*_WITH_COLUMNS, "tfrecord"))
    group: str | None = key(None, "Column of the groups.", read="literal", kinds=(*_WITH_COLUMNS, "tfrecord"))
    label: str | None = key(None, "Column of the class of each run-length row.", read="literal", kinds=_TABLES)
    unused: Paths = key(
        (), "Columns to pass over, though they look like labels, splits or groups.", read="literal", identity=False
    )
    blank: Literal["auto", "absent", "ignore"] = key(
        "auto", "What an empty cell in a column of 0 and 1 is. `auto` asks, unless no cell says 0.", identity=False
    )
    uncertain: Literal["auto", "absent", "present", "ignore"] = key(
        "auto", "What -1 in such a column is. `auto` is `ignore`, or `absent` where no cell says 0.", identity=False
    )


class RunLengthConfig(Section):
    order: Literal["column", "row"] = key("column", "Whether runs go down columns or along rows.")
    start: Annotated[int, Field(ge=0, le=1)] = key(1, "The number of the first pixel.")


class FeaturesConfig(Section):
    image: Names | None = key(
        None, "Feature or array that holds the images; several are stacked as bands.", read="literal", kinds=_RECORDS
    )
    target: str | None = key(None, "Feature or array that holds the labels or masks.", read="literal", kinds=_RECORDS)


class DataConfig(Section):
    kind: str = key(
        "auto",
        "`pairs`, `folders`, `manifest`, `parquet`, `webdataset`, `tfrecord` or `arrays`; follows the keys given.",
    )
    images: dict[str, Paths] | Paths = key(
        (),
        "Folders, globs or files. A mapping stacks several rasters as bands. "
        "With a manifest: the folder its images are in.",
        read="path",
        kinds=("pairs", "manifest"),
    )
    targets: Paths = key(
        (), "The masks, target images or annotation files, likewise.", read="path", kinds=("pairs", "manifest")
    )
    root: Paths = key((), "A folder with one folder per class.", read="path", kinds=("folders",))
    manifest: Paths = key((), "CSV, TSV or JSON Lines tables of samples, or globs.", read="path", kinds=_TABLES)
    metadata: Paths = key(
        (), "Tables that give the samples of any source their splits or groups, by file or folder name.", read="path"
    )
    unused: Paths = key((), "Folders, globs or files to pass over, wherever they lie.", read="path")
    exclude: Paths = key(
        (), "Text files with the id of a sample to leave out on each line, as `runner review` saves them.", read="path"
    )
    encoding: Annotated[str, AfterValidator(_known_encoding)] = key(
        "auto", "Of tables and lists of names, such as `cp1250`, where their bytes do not tell.", identity=False
    )
    columns: ColumnsConfig = section(ColumnsConfig)
    rle: RunLengthConfig = section(RunLengthConfig)
    files: Paths = key(
        (),
        "Parquet, tar, TFRecord or ArrayRecord files, or NPZ, NPY or IDX arrays.",
        read="path",
        kinds=(*_RECORDS, *_SHARD_TABLES),
    )
    dataset: Literal["mnist", "fashion_mnist", "cifar10", "cifar100"] | None = key(
        None, "One of Keras's sets, downloaded on first use.", kinds=("arrays",)
    )
    features: FeaturesConfig = section(FeaturesConfig)
    shape: Annotated[tuple[Count, ...], Field(min_length=2, max_length=3)] | None = key(
        None, "`[height, width, channels]` of raw or flattened images.", kinds=_RECORDS
    )
    dtype: RawType = key("uint8", "Type of the raw image bytes.", kinds=("tfrecord",))
    target_dtype: RawType | None = key(None, "Type of the raw target bytes.", kinds=("tfrecord",))
    channels_first: bool = key(
        False, "The stored arrays have the channels before the rows.", kinds=(*_RECORDS, "webdataset")
    )
    pages: Literal["auto", "depth", "bands", "samples", "rows"] = key(
        "auto", "What the pages of a TIFF stack are. `auto` trusts metadata and otherwise asks."
    )
    nodata: Number | None = key(None, "Image value that means missing, in place of the files' own tag.")
    target_nodata: Number | tuple[Number, ...] | None = key(
        None, "The same for the targets of `image_to_image`. A list gives several values, and `[]` none."
    )
    skip_bad: bool = key(False, "Leave out and list unreadable or unpaired files instead of refusing.")
    max_pixels: Annotated[int, Field(gt=0)] = key(
        2**31, "Most pixels in one TIFF; an eighth of it for files that are decoded whole.", identity=False
    )
    bands: Auto | Annotated[tuple[Band, ...], Field(min_length=1), OneOrMore] = key(
        "auto", "Bands to use, by position from 0 or by name. `auto` takes all but an alpha channel."
    )
    normalize: Literal["auto", "volume", "standard", "minmax", "unit", "imagenet", "none"] = key(
        "auto",
        "`standard` and `minmax` use training statistics; `unit` divides by the type's maximum. "
        "`volume` standardises each volume by itself, and CT by the training set. "
        "`auto` is `volume` for volumes, and otherwise `standard`, "
        "or `imagenet` for 8-bit photos under a pretrained encoder, "
        "and for other 8-bit bands with some contrast under a frozen transformer.",
    )
    size: Auto | Annotated[tuple[Count, ...], Field(min_length=2, max_length=3), BeforeValidator(_square)] = key(
        "auto", "`[height, width]` of the model's input; for volumes `[depth, height, width]`."
    )
    spacing: Auto | tuple[Millimetres, Millimetres, Millimetres] = key(
        "auto", "`[depth, height, width]` of a voxel in millimetres, to which volumes are resampled."
    )
    fit: Literal["auto", "resize", "crop", "pad", "tile"] = key("auto", "How images are brought to `data.size`.")
    zoom: Auto | Annotated[float, Field(ge=1 / 64, le=8)] = key(
        "auto", "For objects: images are scaled by this before they are tiled. `auto` follows the objects' sizes."
    )
    favor_rare: Auto | Fraction = key(
        "auto", "With tiles: the share of training crops placed on rare classes. `auto` is a third for volumes, else 0."
    )
    classes: Auto | Count | tuple[int | str, ...] | dict[int | str, Label] = key(
        "auto", "A count, a list of values or names, or names mapped to values or colours.", read="literal"
    )
    ignore: Auto | Annotated[tuple[Label, ...], OneOrMore] = key(
        "auto", "Mask values or colours left out of loss and metrics; `[]` for none.", read="literal"
    )
    label_field: str = key(
        "auto",
        "The attribute of a polygon that holds its class; or `layer` or `none`.",
        read="literal",
        kinds=("pairs",),
    )
    unlabelled: Literal["auto", "background", "ignore"] = key(
        "auto", "What pixels under no polygon are.", kinds=("pairs",)
    )
    unannotated: Literal["auto", "background", "skip"] = key(
        "auto",
        "What becomes of images without a mask, a row or an object. `auto` asks if they are many.",
        identity=False,
    )
    mask_band: Index | None = key(None, "Read only this band of each mask, counted from 0.")
    threshold: float | None = key(None, "Makes masks binary: values at or above it are foreground.")
    nearest_class: bool = key(False, "Give each stray mask value or colour the nearest declared class.")
    split: SplitConfig = section(SplitConfig)

    @property
    def raster_names(self) -> list[str]:
        """What the job calls the rasters that it stacks, in their order."""
        return list(self.images) if isinstance(self.images, dict) else list(self.columns.image)

    @property
    def target_gaps(self) -> tuple[float, ...]:
        """Every value of `target_nodata`."""
        if self.target_nodata is None:
            return ()
        return tuple(flattened([self.target_nodata]))

    @property
    def class_entries(self) -> list[int | str]:
        """Every name, value and colour in `classes`."""
        if isinstance(self.classes, dict):
            return [*self.classes, *flattened(self.classes.values())]
        return list(self.classes) if isinstance(self.classes, tuple) else []


def flattened(entries: Iterable[Any]) -> list[Any]:
    """The members of entries that are each one value or a tuple of them."""
    members: list[Any] = []
    for entry in entries:
        if isinstance(entry, tuple):
            members.extend(entry)
        else:
            members.append(entry)
    return members
