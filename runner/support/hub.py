"""Published weights from Hugging Face, downloaded once into its own cache."""

import contextlib
import functools
import os
import time
from http import HTTPStatus
from pathlib import Path

from runner.findings import JobError, cause, choose_from, refusal
from runner.support import local_files, storage
from runner.support.digests import digest

PREFIX = "hf://"
WEIGHTS = ("model.safetensors", "model.weights.h5")
_FILES = ("config.json", "metadata.json", "preprocessor_config.json", *WEIGHTS)
ENCODERS = {
    "dinov2_small": "hf://facebook/dinov2-small",
    "dinov2_base": "hf://facebook/dinov2-base",
    "dinov2_large": "hf://facebook/dinov2-large",
    "dinov2_giant": "hf://facebook/dinov2-giant",
    "dinov2_small_registers": "hf://facebook/dinov2-with-registers-small",
    "dinov2_base_registers": "hf://facebook/dinov2-with-registers-base",
    "dinov2_large_registers": "hf://facebook/dinov2-with-registers-large",
    "vit_small": "hf://timm/vit_small_patch16_224.augreg_in21k_ft_in1k",
    "vit_base": "hf://google/vit-base-patch16-224",
    "resnet18": "hf://timm/resnet18.a1_in1k",
    "resnet50": "hf://timm/resnet50.a1_in1k",
}
# So that a change on the hub cannot change what a job trains on. Any other name gets its main branch.
COMMITS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "facebook/dinov2-large": "47b73eefe95e8d44ec3623f8890bd894b6ea2d6c",
    "facebook/dinov2-with-registers-small": "0d9846e56b43a21fa46d7f3f5070f0506a5795a9",
    "facebook/dinov2-with-registers-base": "a1d738ccfa7ae170945f210395d99dde8adb1805",
    "facebook/dinov2-with-registers-large": "e4c89a4e05589de9b3e188688a303d0f3c04d0f3",
    "timm/vit_small_patch16_224.augreg_in21k_ft_in1k": "7e2c55630205e1266030f18370f4c6ed1a514b52",
    "google/vit-base-patch16-224": "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
}
_SECONDS_BETWEEN_TRIES = (1, 3, 9)
_SECONDS_OF_TRYING = 20  # some versions of the client repeat some questions themselves, for longer than this


class Unavailable(Exception):
    """Neither this machine nor the hub has the weights."""


def address_of(name: str) -> str:
    """The address on a hub, or the folder, that `model.encoder` stands for."""
    if os.path.isdir(name) or "://" in name:
        return name
    if name in ENCODERS:
        return ENCODERS[name]
    if name.count("/") == 1 and name[0] not in "./":
        return PREFIX + name
    fix = f"{choose_from(name, list(ENCODERS))}, a hub name such as timm/resnet34.a1_in1k, or a folder"
    raise refusal("encoder", f"model.encoder={name} is neither a known encoder nor a folder", fix)


def folder_name(address: str) -> str:
    return address.rpartition("://")[2].replace("/", "--")


def fetch(address: str, mirror: str | None, cache: Path) -> str:
    """The local folder of an address. Only if neither `mirror` nor the cache has it is the hub asked."""
    if os.path.isdir(address):
        return address
    if mirror:
        with contextlib.suppress(JobError):
            folder = storage.local_folder(f"{mirror.rstrip('/')}/{folder_name(address)}", cache)
            if _has_weights(folder):
                return folder
    if not address.startswith(PREFIX):
        raise Unavailable("it is no folder, and only Hugging Face is downloaded from")
    import huggingface_hub

    name = address.removeprefix(PREFIX)
    config = huggingface_hub.try_to_load_from_cache(name, "config.json", revision=COMMITS.get(name))
    if isinstance(config, str) and _has_weights(os.path.dirname(config)):
        return os.path.dirname(config)
    folder = _download(name)
    if not _has_weights(folder):
        raise Unavailable(f"it has no {' or '.join(WEIGHTS)}")
    return folder


def _download(name: str) -> str:
    import huggingface_hub

    pauses = list(_SECONDS_BETWEEN_TRIES)
    deadline = time.monotonic() + _SECONDS_OF_TRYING
    while True:
        try:
            return str(huggingface_hub.snapshot_download(name, revision=COMMITS.get(name), allow_patterns=list(_FILES)))
        except Exception as error:  # the client and its HTTP library each have their own types
            if not pauses or time.monotonic() > deadline or not _is_transient(error):
                raise Unavailable(cause(error)) from error
        time.sleep(pauses.pop(0))


def _is_transient(error: BaseException) -> bool:
    """A lost connection or a busy hub is. A wrong name, a disk that cannot be written or offline mode is not."""
    from huggingface_hub.errors import OfflineModeIsEnabled

    response = getattr(error, "response", None)
    if response is not None:
        return bool(response.status_code == HTTPStatus.TOO_MANY_REQUESTS or response.status_code >= 500)
    if error.__cause__:  # the client words every failure as a file that the cache lacks
        return _is_transient(error.__cause__)
    return not isinstance(error, OfflineModeIsEnabled | ValueError) and not getattr(error, "filename", None)


def files_in(folder: str) -> list[Path]:
    files = [Path(folder, name) for name in _FILES]
    return [file for file in files if file.is_file()]


def version_of(name: str) -> str:
    """Names a local encoder by its content, so that it may move and may not change."""
    if not os.path.isdir(name):
        return name
    files = sorted(file for file in Path(name).iterdir() if file.suffix in (".json", ".safetensors", ".h5"))
    return "@" + digest([(file.name, _digest_of(file)) for file in files])[:12]


def weights_digest(folder: str) -> str:
    return digest([_digest_of(file) for file in files_in(folder) if file.name in WEIGHTS])[:12]


def config_digest(folder: str) -> str:
    file = Path(folder, "config.json")
    return local_files.file_digest(file)[:12] if file.is_file() else ""


def _digest_of(file: Path) -> str:
    status = file.stat()
    return _remembered_digest(file, (status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@functools.lru_cache(64)
def _remembered_digest(file: Path, stamp: tuple[int, ...]) -> str:
    return local_files.file_digest(file)


def _has_weights(folder: str) -> bool:
    return any(Path(folder, name).is_file() for name in WEIGHTS)
