"""The review page, in a real browser, against the command and the files that it saves."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from queue import Queue

import av
import pytest
from browser_tools import NO_BROWSER_MESSAGE, find_browser, launch_browser, open_page, read_options, start_server
from conftest import SIGNS
from eaf_tools import CHOICE, GLOSS, edit_eaf
from playwright.sync_api import expect
from review_tools import add_span, add_tier, read_annotations, read_glosses, set_values, write_suggestions
from test_hand_tiers import LEFT, RIGHT, write_hand_tiers

import elan_isl
from elan_isl.synthetic.signers import HEIGHT_PX, WIDTH_PX

pytestmark = pytest.mark.skipif(not find_browser(), reason=NO_BROWSER_MESSAGE)
needs_signals = pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send Ctrl-C to one process")
expect.set_options(timeout=30_000)

EXAMPLES_PATH = Path("a.eaf")
NEW_PATH = Path("new.eaf")
LOCK_PATH = Path("~new.eaf.lock")


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as browser:
        yield browser


@pytest.fixture
def open_review(browser, corpus):
    """Return a function that serves files through `elan_isl.review`, and returns the page."""
    with ExitStack() as stack:

        def open_files(files="."):
            addresses = Queue()
            stop = threading.Event()
            pool = stack.enter_context(ThreadPoolExecutor(1))
            future = pool.submit(elan_isl.review, files, open_browser=False, on_ready=addresses.put, stop=stop)
            future.add_done_callback(lambda _: addresses.put(None))
            stack.callback(future.result)
            stack.callback(stop.set)
            return stack.enter_context(open_page(browser, addresses.get() or future.result()))

        yield open_files


def enter_gloss(page, gloss):
    page.keyboard.type(gloss)
    page.keyboard.press("Enter")


def finish_review(page):
    page.get_by_role("button", name="Finish").click()
    expect(page.get_by_role("heading", name="Everything is saved")).to_be_visible()


def wait_until_saved(page):
    expect(page.get_by_text("All saved")).to_be_visible()


def set_span_value(path, index, text):
    set_values(path, GLOSS, **{read_annotations(path)[index].id: text})


def list_backups():
    return list(Path("elan-isl-backups").glob("*.bak"))


@needs_signals
def test_keys_and_clicks_gloss_every_sign_and_ctrl_c_saves_with_one_backup(browser, corpus):
    original_content = NEW_PATH.read_bytes()
    with start_server(".") as server, open_page(browser, server.address) as page:
        expect(page.get_by_role("combobox")).to_be_focused()
        expect(page.locator("[role=option] canvas[data-state=playing]")).to_have_count(len(SIGNS))
        page.keyboard.press("1")
        wait_until_saved(page)
        page.get_by_role("option", name=SIGNS[1], exact=True).click()
        page.keyboard.type(SIGNS[2][:3].lower())
        assert read_options(page) == [SIGNS[2]]
        page.keyboard.press("F1")
        page.keyboard.press("ArrowDown")
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name="Every sign has a gloss")).to_be_visible()
        exit_code, output = server.interrupt_process()
    assert exit_code == 0
    assert "Glossed 4 signs" in output
    assert read_glosses(NEW_PATH) == SIGNS
    assert [path.read_bytes() for path in list_backups()] == [original_content]


def test_typed_glosses_stay_text_with_digits_and_markup(open_review):
    glosses = ["<img src=x onerror=alert(1)>", f"{SIGNS[0]}1", "PT:PRO1", "Éire 2"]
    page = open_review()
    for gloss in glosses:
        enter_gloss(page, gloss)
    page.keyboard.press("ArrowLeft")
    page.keyboard.type("<")
    assert read_options(page) == [glosses[0]]
    assert page.locator("img").count() == 0
    finish_review(page)
    assert read_glosses(NEW_PATH) == glosses


def test_digits_are_text_after_a_space_and_once_a_gloss_starts_with_one(open_review):
    page = open_review()
    enter_gloss(page, " 2-WEEKS")
    enter_gloss(page, "12")
    page.keyboard.press("Control+1")
    finish_review(page)
    assert read_glosses(NEW_PATH) == ["2-WEEKS", "12", SIGNS[2], ""]


def test_decision_teaches_the_next_ranking_and_undo_withdraws_it(open_review):
    set_values(EXAMPLES_PATH, GLOSS, **{span.id: "" for span in read_annotations(EXAMPLES_PATH)})
    page = open_review(EXAMPLES_PATH)
    expect(page.get_by_text("There is no gloss to suggest yet.")).to_be_visible()
    for gloss in ("ONE", "TWO", "THREE", "FOUR"):
        enter_gloss(page, gloss)
    assert read_options(page)[0] == "ONE"
    wait_until_saved(page)
    page.keyboard.press("Control+z")
    page.keyboard.press("ArrowRight")
    assert sorted(read_options(page)) == ["ONE", "THREE", "TWO"]
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("ArrowLeft")
    enter_gloss(page, "CORRECTED")
    finish_review(page)
    assert read_glosses(EXAMPLES_PATH) == ["ONE", "TWO", "CORRECTED", "", "", "", "", ""]


def test_translation_is_shown_and_its_words_are_offered_in_the_case_of_the_glosses(open_review):
    with edit_eaf(NEW_PATH) as root:
        add_tier(root, "Translation")
        add_span(root, "Translation", "t1", 0, 3000, "Un pingüino camina.")
    page = open_review()
    expect(page.get_by_text("Un pingüino camina.")).to_be_visible()
    page.keyboard.type("pingu")
    assert read_options(page) == ["PINGÜINO"]


def test_partial_candidate_fills_in_its_prefix(open_review):
    for name in "abc":
        for index in (0, 4):
            set_span_value(Path(f"{name}.eaf"), index, f"FS:{name}{index}")
    page = open_review()
    page.get_by_role("option", name="FS:…").click()
    enter_gloss(page, "OWL")
    finish_review(page)
    assert read_glosses(NEW_PATH)[0] == "FS:OWL"


def test_mpeg_1_video_loops_with_its_context(open_review):
    with av.open("new.mp4") as source, av.open("new.mpg", "w") as output:
        stream = output.add_stream("mpeg1video", rate=25, width=WIDTH_PX, height=HEIGHT_PX, bit_rate=2_000_000)
        for frame in source.decode(video=0):
            output.mux(stream.encode(av.VideoFrame.from_ndarray(frame.to_ndarray(format="rgb24"))))
        output.mux(stream.encode())
    NEW_PATH.write_text(NEW_PATH.read_text().replace("new.mp4", "new.mpg"))
    page = open_review(NEW_PATH)
    page.keyboard.press("Control+l")
    page.keyboard.press("Control+k")
    expect(page.get_by_role("button", name="Context")).to_have_attribute("aria-pressed", "true")
    canvas = page.locator("#sign-clip[data-state=playing]")
    images = {canvas.evaluate("canvas => canvas.toDataURL()")}
    for _ in range(100):
        page.wait_for_timeout(50)
        images.add(canvas.evaluate("canvas => canvas.toDataURL()"))
        if len(images) > 2:
            break
    assert len(images) > 2


def test_two_handed_sign_is_reviewed_once_and_a_key_changes_its_hands(open_review):
    write_hand_tiers("new")
    page = open_review()
    for keys in (["1"], ["Control+h", "1"], ["Control+h", "Control+h", "1"], ["1"]):
        for key in keys:
            page.keyboard.press(key)
    finish_review(page)
    assert read_glosses(NEW_PATH, RIGHT) == [SIGNS[0], SIGNS[1], "", SIGNS[3]]
    assert read_glosses(NEW_PATH, LEFT) == ["", SIGNS[1], SIGNS[2], SIGNS[3]]


def test_choice_that_was_not_accepted_is_shown_with_its_sign(open_review):
    write_suggestions(NEW_PATH, "CHOSEN")
    set_values(NEW_PATH, CHOICE, **{read_annotations(NEW_PATH)[1].id: "1"})
    page = open_review()
    expect(page.get_by_role("combobox")).to_be_focused()
    expect(page.get_by_text("In ELAN you chose")).to_have_count(0)
    page.keyboard.press("PageDown")
    expect(page.get_by_text('In ELAN you chose "CHOSEN"')).to_be_visible()


def test_grid_confirms_tokens_across_files_and_undoes_them_together(open_review):
    set_span_value(EXAMPLES_PATH, 1, "")
    page = open_review()
    page.keyboard.press("Control+g")

    def confirm_first_two():
        page.get_by_role("button", name=SIGNS[1]).click()
        expect(page.get_by_role("checkbox").first).to_be_focused()
        for key in ("Space", "ArrowRight", "Space", "Enter"):
            page.keyboard.press(key)
        expect(page.get_by_role("checkbox")).to_have_count(3)

    confirm_first_two()
    page.keyboard.press("Control+z")
    expect(page.get_by_role("checkbox")).to_have_count(5)
    confirm_first_two()
    finish_review(page)
    assert read_glosses(EXAMPLES_PATH) == 2 * SIGNS
    assert read_glosses(NEW_PATH) == ["", SIGNS[1], "", ""]


def test_grid_corrects_a_suspect(open_review):
    set_span_value(EXAMPLES_PATH, 0, SIGNS[2])
    page = open_review()
    page.get_by_role("button", name="Gloss by gloss").click()
    page.get_by_role("button", name="Suspects").click()
    page.get_by_role("checkbox", name=f"{SIGNS[2]}, looks like {SIGNS[0]}").click()
    page.keyboard.press("Enter")
    finish_review(page)
    assert read_glosses(EXAMPLES_PATH) == 2 * SIGNS


def test_grid_names_a_group_of_cluster(open_review):
    set_values(EXAMPLES_PATH, GLOSS, **{span.id: "" for span in read_annotations(EXAMPLES_PATH)})
    group = elan_isl.cluster(EXAMPLES_PATH).groups[0]
    page = open_review(EXAMPLES_PATH)
    page.keyboard.press("Control+g")
    page.get_by_role("button", name="Groups").click()
    expect(page.get_by_role("checkbox").first).to_be_focused()
    enter_gloss(page, "NAMED")
    finish_review(page)
    named_ids = {span.id for span in read_annotations(EXAMPLES_PATH) if span.value == "NAMED"}
    assert named_ids == {member.annotation_id for member in group.members}


def test_conflict_with_elan_keeps_both_sides_until_the_user_chooses(open_review):
    LOCK_PATH.touch()
    page = open_review()
    page.keyboard.press("1")
    page.keyboard.press("1")
    expect(page.get_by_text("is open in ELAN")).to_be_visible()
    assert read_glosses(NEW_PATH) == ["", "", "", ""]
    set_span_value(NEW_PATH, 0, "FROM-ELAN")
    set_span_value(NEW_PATH, 3, "ALSO-FROM-ELAN")
    LOCK_PATH.unlink()
    expect(page.get_by_text(f'"{SIGNS[0]}" here, but "FROM-ELAN" in the file')).to_be_visible()
    expect(page.get_by_text("Needs your choice")).to_be_visible()
    assert read_glosses(NEW_PATH) == ["FROM-ELAN", SIGNS[1], "", "ALSO-FROM-ELAN"]
    page.get_by_role("button", name="Use my glosses").click()
    finish_review(page)
    assert read_glosses(NEW_PATH) == [SIGNS[0], SIGNS[1], "", "ALSO-FROM-ELAN"]


def test_killed_server_loses_no_decision(browser, open_review):
    LOCK_PATH.touch()  # Nothing can be saved, so only the journal has the decisions.
    with start_server(".") as server, open_page(browser, server.address) as page:
        page.keyboard.press("1")
        enter_gloss(page, "TYPED")
        server.kill_process()
        page.keyboard.press("1")
        expect(page.get_by_role("heading", name="The review has stopped")).to_be_visible()
    LOCK_PATH.unlink()
    page = open_review()
    assert read_glosses(NEW_PATH) == [SIGNS[0], "TYPED", "", ""]
    assert read_options(page)[0] == SIGNS[2]
