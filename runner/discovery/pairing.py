"""Pairs two lists of files by name, never by position.

Names may differ by extension, prefix, suffix or a word such as `mask`. Each way to reduce a name to
a key is tried, least change first, and the one that pairs most files wins.
"""

import functools
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

from runner.support.filetypes import split_ending
from runner.support.text import folded, words_of

TARGET_WORDS = (
    r"masks?|msks?|labels?|lbls?|gts?|ground_?truths?|seg(?:s|mentations?)?|ann(?:s|ots?|otations?)?|targets?"
)
IMAGE_WORDS = r"images?|imgs?|inputs?"
VIEW_WORDS = r"overlays?|previews?|thumb(nail)?s?|viz|visuali[sz]ations?|pred(ict(ed|ions?)?|s)?|results?"
_NO_SAMPLES = re.compile(rf"{VIEW_WORDS}|docs|figures|assets|unlabell?ed")
_ROLE_WORD = re.compile(rf"(?<![a-z])(?:{TARGET_WORDS}|{IMAGE_WORDS})(?![a-z])")
_TARGET_WORD = re.compile(rf"(?<![a-z])(?:{TARGET_WORDS})(?![a-z])")
_TOKEN = re.compile(r"[^\W\d_]+|\d+|[\W_]+")
_WORD = re.compile(r"[^\W\d_]+")
_SEPARATORS = re.compile(r"[\s_.-]+")
_SPLIT_ENDING = re.compile(r"(?<=\d)[_-](?:train(?:ing)?|val(?:id(?:ation)?)?|test(?:ing)?)(?=[_.-][^/]*$)", re.I)
_DEEPEST_AFFIX = 8

Key = tuple[str, str]  # folder, stem
Reduction = Callable[[str], str]


@dataclass
class Pairing:
    """Indices into the two lists."""

    pairs: dict[int, int] = field(default_factory=dict)
    lone_left: list[int] = field(default_factory=list)
    lone_right: list[int] = field(default_factory=list)
    ambiguous: list[tuple[list[int], list[int]]] = field(default_factory=list)

    @property
    def matched(self) -> int:
        return len(self.pairs) + len(self.ambiguous)


def stem_of(path: str) -> str:
    return split_ending(posixpath.basename(path))[0]


def is_role_word(word: str) -> bool:
    return bool(_ROLE_WORD.fullmatch(word))


def names_a_target(path: str) -> bool:
    return bool(_TARGET_WORD.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", path).casefold()))


def pair(left: Sequence[str], right: Sequence[str]) -> Pairing:
    """`left` and `right` are relative paths with forward slashes."""
    best = _pair(left, right)
    if best.matched < min(len(left), len(right)):
        # An ending that names the split, as in `21_training` and `01_test`, is shared by too few names to be found.
        plain_left = [_SPLIT_ENDING.sub("", path) for path in left]
        plain_right = [_SPLIT_ENDING.sub("", path) for path in right]
        if plain_left != list(left) or plain_right != list(right):
            without_endings = _pair(plain_left, plain_right)
            if len(without_endings.pairs) > len(best.pairs):
                return without_endings
    return best


def _pair(left: Sequence[str], right: Sequence[str]) -> Pairing:
    best = _match(_exact_keys(left), _exact_keys(right))
    if len(best.pairs) == min(len(left), len(right)):
        return best

    left_stems = [folded(stem_of(path)) for path in left]
    right_stems = [folded(stem_of(path)) for path in right]
    left_folders = _folder_keys(left)
    right_folders = _folder_keys(right)
    # There are many ways, but they are combinations of a few for each side.
    reduced_left = functools.cache(lambda way: list(map(way, left_stems)))
    reduced_right = functools.cache(lambda way: list(map(way, right_stems)))

    for left_way, right_way in _reductions(left_stems, right_stems):
        ours = reduced_left(left_way)
        theirs = reduced_right(right_way)
        most_pairs = sum(map(set(theirs).__contains__, ours))
        if most_pairs <= len(best.pairs):
            continue
        for our_folders, their_folders in zip(left_folders, right_folders, strict=True):
            left_keys = list(zip(our_folders, ours, strict=True))
            right_keys = list(zip(their_folders, theirs, strict=True))
            candidate = _match(left_keys, right_keys)
            is_better = (candidate.matched, len(candidate.pairs)) > (best.matched, len(best.pairs))
            if is_better and not _joins_other_folders(candidate, best, left_folders.varying, right_folders.varying):
                best = candidate
            if len(best.pairs) == min(len(left), len(right)):
                return best
    return best


def _exact_keys(paths: Sequence[str]) -> list[Key]:
    return [(posixpath.dirname(path), stem_of(path)) for path in paths]


def _joins_other_folders(candidate: Pairing, best: Pairing, left: list[str], right: list[str]) -> bool:
    """Where folders have told files apart so far, `a/1` must not take the mask of a missing `b/1`."""
    respects_folders = bool(best.pairs) and all(left[i] == right[j] for i, j in best.pairs.items())
    if not respects_folders or 2 * len(best.pairs) < candidate.matched:
        return False
    for lefts, rights in candidate.ambiguous:
        if len({left[i] for i in lefts}) > 1 or len({right[j] for j in rights}) > 1:
            return True  # names repeat from folder to folder
    shared = set(left) & set(right)
    return any(left[i] != right[j] and {left[i], right[j]} <= shared for i, j in candidate.pairs.items())


def _match(left: list[Key], right: list[Key]) -> Pairing:
    by_key: dict[Key, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for side, side_keys in enumerate((left, right)):
        for index, key in enumerate(side_keys):
            by_key[key][side].append(index)

    result = Pairing()
    for key, (lefts, rights) in by_key.items():
        if not lefts or not rights or key == ("", ""):
            result.lone_left += lefts
            result.lone_right += rights
        elif len(lefts) == len(rights) == 1:
            result.pairs[lefts[0]] = rights[0]
        else:
            result.ambiguous.append((lefts, rights))
    return result


def _tidy(text: str) -> str:
    return _SEPARATORS.sub("_", text).strip("_")


def _without_role(text: str) -> str:
    return _tidy(_ROLE_WORD.sub("_", text))


def _without_zeros(text: str) -> str:
    return re.sub(r"(?<!\d)0+(?=\d)", "", text)


class _FolderKeys(NamedTuple):
    """Each file's folder, with less and less of it kept."""

    plain: list[str]  # without role words
    varying: list[str]  # also without what all files share
    none: list[str]


def _folder_keys(paths: Sequence[str]) -> _FolderKeys:
    folders = [posixpath.dirname(path) for path in paths]
    parts = {folder: list(filter(None, map(_without_role, folded(folder).split("/")))) for folder in set(folders)}
    shared = set.intersection(*map(set, parts.values())) if parts else set()
    plain = {folder: "/".join(names) for folder, names in parts.items()}
    varying = {}
    for folder, names in parts.items():
        varying[folder] = "/".join(name for name in names if name not in shared)
    return _FolderKeys(
        plain=[plain[folder] for folder in folders],
        varying=[varying[folder] for folder in folders],
        none=[""] * len(folders),
    )


def _affixes(stems: list[str], from_end: bool) -> list[str]:
    """The runs of whole tokens that most names start (or end) with, shortest first."""
    stride = max(1, len(stems) // 500)
    tokenised = [_TOKEN.findall(stem) for stem in stems[::stride]]
    affixes = [""]
    for depth in range(1, _DEEPEST_AFFIX + 1):
        run = slice(-depth, None) if from_end else slice(depth)
        runs = Counter("".join(tokens[run]) for tokens in tokenised if len(tokens) >= depth)
        if not runs:
            break
        affix, count = runs.most_common(1)[0]
        if 2 * count <= len(tokenised):
            break
        if _tidy(affix) != _tidy(affixes[-1]):
            affixes.append(affix)
    return affixes


def _removable_affixes(stems: list[str]) -> list[tuple[str, str]]:
    """Each choice of a prefix and a suffix."""
    choices = product(_affixes(stems, from_end=False), _affixes(stems, from_end=True))
    return [affixes for affixes in choices if not _cuts_a_number(stems, affixes)]


def _numbers(affixes: tuple[str, str]) -> list[str]:
    return [word for word in _tidy("_".join(affixes)).split("_") if word.isdigit()]


@functools.lru_cache(1024)
def _stripper(prefix: str, suffix: str) -> Reduction:
    # A digit of the affix must not be cut from a longer number.
    start = re.escape(prefix)
    if prefix[-1:].isdigit():
        start += r"(?!\d)"
    end = re.escape(suffix)
    if suffix[:1].isdigit():
        end = r"(?<!\d)" + end
    pattern = re.compile(f"^{start}|{end}$")
    return lambda stem: _tidy(pattern.sub("", stem))


def _reductions(left: list[str], right: list[str]) -> list[tuple[Reduction, Reduction]]:
    ways: list[tuple[Reduction, Reduction]] = [(str, str), (_without_role, _without_role)]
    choices = product(_removable_affixes(left), _removable_affixes(right))
    shortest_first = sorted(choices, key=lambda both: len("".join(both[0] + both[1])))
    for ours, theirs in shortest_first:
        # Different numbers are different things: tile_1_5 is not tile_2_5.
        numbers_differ = _numbers(ours) and _numbers(theirs) and _numbers(ours) != _numbers(theirs)
        shares_affix = any(affix and affix == their_affix for affix, their_affix in zip(ours, theirs, strict=True))
        if not (numbers_differ or shares_affix):
            ways.append((_stripper(*ours), _stripper(*theirs)))
    ways += [(_then_zeros(left_way), _then_zeros(right_way)) for left_way, right_way in ways]

    # A word in the middle may tell the sides apart, as in 01_noisy_a and 01_clean_a.
    only_left = _usual_words(left) - _all_words(right)
    only_right = _usual_words(right) - _all_words(left)
    return [*ways, (_word_remover(only_left), _word_remover(only_right))]


def _usual_words(stems: list[str]) -> set[str]:
    """Those that every name has."""
    return set.intersection(*(set(_WORD.findall(stem)) for stem in stems))


def _all_words(stems: list[str]) -> set[str]:
    return set(_WORD.findall(" ".join(stems)))


def _word_remover(words: set[str]) -> Reduction:
    def replacement(match: re.Match[str]) -> str:
        return "_" if match[0] in words else match[0]

    return lambda stem: _tidy(_WORD.sub(replacement, stem))


def _cuts_a_number(stems: list[str], affixes: tuple[str, str]) -> bool:
    """Whether an affix holds a number that only most names share, and so tells samples apart."""
    prefix, suffix = affixes
    has_digit = any(character.isdigit() for character in prefix + suffix)
    odd = (stem for stem in stems if not (stem.startswith(prefix) and stem.endswith(suffix)))
    return has_digit and any(re.search(r"\d", stem) for stem in odd)


@functools.lru_cache(1024)
def _then_zeros(reduce: Reduction) -> Reduction:
    return lambda stem: _without_zeros(reduce(stem))


def separate(paths: Sequence[str]) -> list[bool] | None:
    """For images and targets that lie together: which files are targets, or None if names do not tell."""
    stems = [stem_of(path) for path in paths]
    guesses = [
        [names_a_target(posixpath.basename(path)) for path in paths],
        [names_a_target(posixpath.basename(posixpath.dirname(path))) for path in paths],
        [names_a_target(path) for path in paths],
    ]
    for ending, _ in _endings(stems).most_common(1):
        guesses.append([stem.endswith(ending) for stem in stems])
    guesses.append([path.lower().endswith((".png", ".gif")) for path in paths])
    guesses.append([not path.lower().endswith((".jpg", ".jpeg")) for path in paths])

    for guess in guesses:
        is_balanced = len(guess) <= 4 * sum(guess) <= 3 * len(guess)  # a quarter to three quarters are targets
        if is_balanced and mostly_pair(paths, guess):
            return guess
    return None


def mostly_pair(paths: Sequence[str], is_target: Sequence[bool]) -> bool:
    """Whether most of the files taken for targets have an image among the rest."""
    images = [path for path, flag in zip(paths, is_target, strict=True) if not flag]
    targets = [path for path, flag in zip(paths, is_target, strict=True) if flag]
    return 2 * pair(images, targets).matched > len(targets)


def _endings(stems: list[str]) -> Counter[str]:
    """Endings that, added to one file's name, give another's: `_depth` for `a` and `a_depth`."""
    all_stems = set(stems)
    endings: Counter[str] = Counter()
    for stem in stems:
        match = re.fullmatch(r"(.+)([_.-][^\W\d_]\w*?)", stem)
        if match and match[1] in all_stems:
            endings[match[2]] += 1
    return endings


def names_no_samples(name: str) -> bool:
    """Whether a folder is named like pictures that are made of the data, or about it."""
    return any(map(_NO_SAMPLES.fullmatch, words_of(name)))
