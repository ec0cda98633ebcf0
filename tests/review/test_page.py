"""The page of a review, in a real browser."""

import pytest
from PIL import Image
from selenium.webdriver import Keys
from selenium.webdriver.support.ui import Select, WebDriverWait

from runner.review import page
from runner.review.ranking import Entry
from runner.tasks.critic import Judgement
from tests.review.browser import chromium

pytestmark = pytest.mark.slow
COUNT = 100_000
HOSTILE = "</script><img src=x onerror=\"document.title='run'\"> ü&amp;.png"
NAMES = ("cat", "<b>dog</b>", "fox")
VIEWS = ("image", "label", "prediction", "errors")


def entry(number):
    label, predicted = number % 3, (number + (number % 100 == 0)) % 3
    kind = "another class" if label != predicted else ""
    judgement = Judgement(
        1 - number / COUNT, kind, kind and HOSTILE, number % 1000 / 1000, [label], {(label, predicted): 1}
    )
    return Entry(number, f"{number}.png" if number else HOSTILE, "val" if number % 5 == 0 else "train", judgement, "")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("review")
    (folder / "review-pictures/0").mkdir(parents=True)
    for view in VIEWS:
        Image.new("RGB", (900, 700)).save(folder / f"review-pictures/0/0-{view}.jpg")
    about = page.About(HOSTILE, True, "miou", NAMES, NAMES, dict.fromkeys(NAMES, (1, 0, 0)), VIEWS)
    page.write_page(folder / page.PAGE, list(map(entry, range(COUNT))), {0}, about)
    return folder


@pytest.fixture(scope="module")
def driver(folder):
    with chromium(folder) as driver:
        yield driver


@pytest.fixture
def find(driver, folder):
    driver.get((folder / page.PAGE).as_uri())
    yield lambda selector: driver.find_element("css selector", selector)
    assert not driver.get_log("browser")


def test_names_stay_text_and_only_a_page_of_cards_exists(driver, find):
    assert find("article b").text == HOSTILE and driver.title == f"Review of {HOSTILE}"
    assert NAMES[1] in find("#legend").text and find("#count").text == "1 to 60 of 100,000"
    assert len(driver.find_elements("css selector", "*")) < 1000
    find("#next").click()
    assert find("article b").text == "60.png"


def test_filters_and_orders_combine(find):
    Select(find("#split")).select_by_visible_text("val")
    Select(find("#class")).select_by_visible_text(NAMES[1])
    find("#least").send_keys("0.5")
    expected = [number for number in range(COUNT) if number % 15 == 10 and number % 1000 >= 500]
    assert find("#count").text == f"1 to 60 of {len(expected):,}"
    Select(find("#order")).select_by_value("highest")
    assert find("article b").text == f"{max(expected, key=lambda number: number % 1000)}.png"
    find("#name").send_keys("nothing")
    assert find("#count").text == "No sample matches"


def test_a_confusion_cell_shows_its_samples(find):
    find("summary").click()
    find("td button[title='labelled fox, predicted cat']").click()
    assert find("#count").text == "1 to 60 of 333" and find("article b").text == "200.png"
    find("#clear-cell").click()
    assert find("#count").text.endswith("100,000")


def test_a_sample_opens_at_full_size_and_ticks_are_kept_and_saved(driver, find, folder):
    find("article button").click()
    find("#full-size").click()
    images = driver.find_elements("css selector", "figure img")
    assert [image.get_attribute("alt") for image in images] == list(VIEWS)
    WebDriverWait(driver, 60).until(lambda _: images[0].size == {"width": 900, "height": 700})
    find("#close").send_keys(" ", Keys.RIGHT, Keys.RIGHT, " ", Keys.ESCAPE)

    driver.refresh()
    find("#only-ticked").click()
    assert find("#count").text == "1 to 2 of 2"
    find("#save").click()
    saved = folder / "exclude.txt"
    WebDriverWait(driver, 60).until(lambda _: saved.exists() and saved.stat().st_size)
    assert saved.read_text(encoding="utf-8").splitlines() == ["2.png", HOSTILE]
