"""Use the page in a real browser."""

import re
from contextlib import ExitStack

import polars as pl
import pytest
from playwright.sync_api import expect
from sklearn.metrics import roc_auc_score

from midface.cli import main
from midface.labeling.page.face_queue import BATCH_SIZE
from tests.labeling.page.stores import (
    FACE_COUNT,
    read_saved_labels,
    read_true_labels,
    run_printed_command,
)
from tests.support.processes import start_command

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_process_executor")]


def list_image_ids(page):
    """Wait for a batch, and return its image ids."""
    page.locator(".card").first.wait_for()
    return page.locator(".card").evaluate_all("cards => cards.map(card => card.dataset.imageId)")


def answer_batch(page, true_labels):
    """Answer a whole batch by keyboard, and return its expected cells in the label file."""
    image_ids = list_image_ids(page)
    page.keyboard.type("".join("y" if true_labels[image_id] else "n" for image_id in image_ids))
    return {image_id: str(int(true_labels[image_id])) for image_id in image_ids}


def wait_until_saved(page):
    expect(page.locator("#save-state")).to_have_text("Saved")


@pytest.fixture
def start_label_command():
    """A function that starts `midface label`, and returns its process and its URL."""
    with ExitStack() as cleanup:

        def start(*arguments):
            process = cleanup.enter_context(start_command("label", *arguments))
            cleanup.callback(lambda: process.poll() is None and process.kill())
            match = re.search(r"http://\S+", process.stdout.readline())
            assert match, process.communicate()[1]
            return process, match[0]

        yield start


def test_labels_survive_a_killed_server_and_give_a_working_model(
    unlabelled, start_label_command, open_tab, tmp_path
):
    true_labels, path = read_true_labels(unlabelled), tmp_path / "Ann's labels.csv"
    arguments = [unlabelled.store, "--attribute", "Eyeglasses", "--out", path]
    process, url = start_label_command(*arguments)
    page = open_tab(url)
    expected = answer_batch(page, true_labels) | answer_batch(page, true_labels)
    page.keyboard.press("u")
    undone_id, _ = expected.popitem()
    expect(page.locator("[aria-current=true]")).to_have_attribute("data-image-id", undone_id)
    wait_until_saved(page)

    process.kill()
    process.wait()
    page.keyboard.press("y")
    expect(page.locator("#save-state")).to_have_text("1 not saved")
    expect(page.get_by_role("alert")).to_contain_text("not responding")
    expect(page.locator("#label-count")).to_have_text(str(len(expected)))
    assert read_saved_labels(path) == expected

    process, url = start_label_command(*arguments)
    page = open_tab(url)
    expect(page.locator("#label-count")).to_have_text(str(len(expected)))
    for _ in range(4):
        answers = answer_batch(page, true_labels)
        assert not answers.keys() & expected.keys()
        expected |= answers
    expect(page.locator("#precision .metric")).to_have_text(re.compile(r"\d+%"))
    expect(page.locator("#precision-curve polyline")).to_be_attached()
    expect(page.locator("#top-hits img")).to_have_count(12)
    page.get_by_role("button", name="Finish").click()
    expect(page.locator("#summary-title")).to_have_text(
        f"{len(expected)} labels saved for Eyeglasses"
    )
    command = page.locator("#command").text_content()
    output, errors = process.communicate()
    assert (process.returncode, errors, output.splitlines()[-1].strip()) == (0, "", command)
    assert read_saved_labels(path) == expected

    run_printed_command(command)
    predictions_path = tmp_path / "predictions.parquet"
    flags = ["--landmarks", unlabelled.directory / "points.csv", "--out", predictions_path]
    assert main(list(map(str, ["predict", unlabelled.store, unlabelled.images, *flags]))) == 0
    predictions = pl.read_parquet(predictions_path)
    assert predictions.height == FACE_COUNT
    is_positive = [true_labels[name.rpartition("/")[2]] for name in predictions["image_id"]]
    assert roc_auc_score(is_positive, predictions["Eyeglasses"]) > 0.9


def test_mouse_answers_skips_and_undoes(start_server, open_tab):
    session, url = start_server(like=["00007.jpg"])
    page = open_tab(url)
    image_ids = list_image_ids(page)
    assert image_ids[0] == "00007.jpg"
    for index, name in [(2, "Yes"), (5, "Skip"), (2, "No")]:
        page.locator(".card").nth(index).hover()
        page.locator(".card").nth(index).get_by_role("button", name=name).click()
    page.get_by_role("button", name="All remaining").click()
    page.locator("#answers").get_by_role("button", name="No").click()
    wait_until_saved(page)
    assert read_saved_labels(session.labels_path) == dict.fromkeys(image_ids, "0") | {
        image_ids[5]: None
    }

    page.get_by_role("button", name="Undo").click(click_count=2)
    wait_until_saved(page)
    assert list_image_ids(page) == image_ids
    assert read_saved_labels(session.labels_path) == {image_ids[2]: "1", image_ids[5]: None}

    page.keyboard.press("Space")
    expect(page.locator("#full-image-name")).to_have_text(image_ids[2])
    expect(page.locator("#full-image")).to_be_visible()


def test_prefetched_batch_leaves_the_cursor_on_an_answer_to_change(start_server, open_tab):
    session, url = start_server()
    page = open_tab(url)
    image_ids = list_image_ids(page)
    routes = []
    page.route("**/api/batch?*", lambda route: routes.append(route))
    page.keyboard.type("n" * (BATCH_SIZE - 1))
    while not routes:
        page.wait_for_timeout(20)
    page.keyboard.press("ArrowLeft")
    with page.expect_request("**/api/insights?*"):  # The page requests them after each batch.
        routes[0].continue_()
    page.keyboard.press("y")
    wait_until_saved(page)
    assert read_saved_labels(session.labels_path)[image_ids[-2]] == "1"


def test_two_tabs_get_different_faces_and_undo_only_their_own(
    unlabelled_template, start_server, open_tab
):
    true_labels = read_true_labels(unlabelled_template)
    session, url = start_server()
    first, second = open_tab(url), open_tab(url)
    first_answers = answer_batch(first, true_labels)
    second_answers = answer_batch(second, true_labels)
    image_ids = {*first_answers, *second_answers, *list_image_ids(first), *list_image_ids(second)}
    assert len(image_ids) == 4 * BATCH_SIZE
    wait_until_saved(second)
    first.keyboard.press("Control+z")
    first_answers.popitem()
    wait_until_saved(first)
    assert read_saved_labels(session.labels_path) == first_answers | second_answers
    expect(first.locator("#label-count")).to_have_text(str(2 * BATCH_SIZE - 1))


def test_attribute_and_classes_named_in_html_stay_text(start_server, open_tab):
    attribute, classes = "<b>Hat</b> & <img src=x>", ["<i>cap</i>", "a &amp; 'b'"]
    session, url = start_server(attribute, classes=classes)
    page = open_tab(url)
    image_ids = list_image_ids(page)
    page.keyboard.type("12")
    wait_until_saved(page)
    expect(page.locator("#attribute")).to_have_text(attribute)
    expect(page.locator(".card.answered .badge")).to_have_text(classes)
    expect(page.locator("#class-picker button")).to_have_text(classes)
    assert page.title().startswith(attribute)
    assert read_saved_labels(session.labels_path, attribute) == dict(
        zip(image_ids[:2], classes, strict=True)
    )
    page.get_by_role("button", name="Finish").click()
    expect(page.locator("#command")).to_contain_text(f"--categorical '{attribute}'")
    expect(page.locator("#summary-title")).to_contain_text(attribute)
    assert page.locator("i, img[src=x], h1 b").count() == 0


def test_store_with_no_face_left_says_so(unlabelled_template, start_server, open_tab):
    session, url = start_server()
    session.add_labels(read_true_labels(unlabelled_template))
    page = open_tab(url)
    expect(page.get_by_role("heading", name="No faces are left")).to_be_visible()
    page.keyboard.type("yanu ")
    wait_until_saved(page)
    expect(page.locator("#label-count")).to_have_text(str(FACE_COUNT))


def test_failed_write_is_reported_and_sent_again(start_server, open_tab):
    session, url = start_server()
    page = open_tab(url)
    image_ids = list_image_ids(page)
    session.labels_path.write_text('{"image_id": "00000.jpg"}\n')
    page.keyboard.press("y")
    expect(page.locator("#save-state")).to_have_text("1 not saved")
    expect(page.get_by_role("alert")).to_contain_text("is not a CSV file")
    page.keyboard.press("n")  # It is ignored while a write has failed.
    session.labels_path.unlink()
    page.get_by_role("button", name="Finish").click()
    expect(page.locator("#summary-title")).to_have_text("1 label saved for Eyeglasses")
    assert read_saved_labels(session.labels_path) == {image_ids[0]: "1"}
