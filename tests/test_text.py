import pytest

from runner.support.text import counted


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ((2, "epoch"), "2 epochs"),
        ((2, "batch"), "2 batches"),
        ((1200, "class", "are"), "1,200 classes are"),
        ((1, "file", "match"), "1 file matches"),
        ((1, "file", "have"), "1 file has"),
    ],
)
def test_a_count_is_plain_english(arguments, said):
    assert counted(*arguments) == said
