"""End-to-end tests of deciding who is signing: small, rotated and cut-off signers, bystanders, and "region"."""

import base64
import re
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import pytest
from conftest import SIGNS
from eaf_tools import edit_eaf, read_values
from lxml import etree
from plugin_tools import run_recognizer
from test_signers import GLOSSED_EAFS, build_spans, write_frames_video, write_tiers

import elan_isl
from elan_isl import Region, SettingsError
from elan_isl.synthetic import SIGNERS, compute_hand_points, draw_frame

REGION_LINE_PATTERN = re.compile(r"^ *(region = \[.*\]  # person \d.*)$", re.MULTILINE)


@cache
def draw_signer(sign_index, phase):
    return draw_frame(SIGNERS[3], SIGNS[sign_index], phase)


@cache
def draw_other(sign_index, phase):
    """Draw a second person, who performs `SIGNS` in reverse order."""
    return draw_frame(SIGNERS[1], SIGNS[-1 - sign_index], phase)


def compose_picture(*layers, size_px=(1280, 720)):
    """Return a picture with each layer, which is an image with its left edge, its top edge and its scale."""
    picture = np.full((*size_px[::-1], 3), 90, np.uint8)
    for image, left, top, scale in layers:
        scaled = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        picture[top : top + scaled.shape[0], left : left + scaled.shape[1]] = scaled
    return picture


def draw_listener(sign_index):
    """Draw a person who sways and never raises a hand."""
    return np.roll(draw_frame(SIGNERS[1], None), 6 * sign_index, axis=1)


LAYOUTS = {
    "small": lambda *time: compose_picture((draw_signer(*time), 40, 440, 2 / 3)),
    "small in 4K": lambda *time: compose_picture((draw_signer(*time), 3200, 200, 1), size_px=(3840, 2160)),
    "sideways": lambda *time: np.rot90(draw_signer(*time)),
    "inverted": lambda *time: np.rot90(draw_signer(*time), 2),
    "small and sideways": lambda *time: np.rot90(LAYOUTS["small"](*time), 3),
    "cut off": lambda *time: draw_signer(*time)[:, :306],
    "poster": lambda *time: np.hstack([draw_other(0, 0.5), draw_signer(*time)]),
    "listener": lambda *time: compose_picture(
        (draw_listener(time[0]), 0, 0, 0.5), (draw_signer(*time), 240, 0, 1), size_px=(720, 360)
    ),
    "cuts": lambda *time: compose_picture(
        (draw_signer(*time), *((0, 0, 1) if time[0] < 2 else (340, 40, 0.85))), size_px=(760, 360)
    ),
    "inset": lambda *time: compose_picture((draw_other(*time), 40, 0, 2), (draw_signer(*time), 990, 500, 7 / 12)),
    "pair left of center": lambda *time: compose_picture(
        (draw_other(*time)[:, 80:400], 0, 0, 1), (draw_signer(*time)[:, 80:400], 320, 0, 1), size_px=(1040, 360)
    ),
    "gallery": lambda *time: np.vstack(
        [np.hstack([draw_signer(*time), draw_other(*time)]), np.hstack([draw_other(*time), draw_other(*time)])]
    ),
}


@pytest.fixture(scope="module")
def write_layout(tmp_path_factory):
    """Return a function that writes scene.eaf, with empty spans on each tier and a video of one of `LAYOUTS`."""

    @cache
    def write_video(layout):
        def render_frame(sign_index, phase):
            return np.ascontiguousarray(LAYOUTS[layout](sign_index, phase))

        sign_count = 1 if layout.startswith("small ") else len(SIGNS)
        return write_frames_video(tmp_path_factory.mktemp("scene") / "scene.mp4", render_frame, sign_count)

    def write_eaf(layout, participants="A"):
        spans = build_spans([""] * len(SIGNS))
        write_tiers("scene.eaf", write_video(layout), {(f"Gloss {name}", name): spans for name in participants})

    return write_eaf


def write_rules(*rules):
    Path("elan-isl.toml").write_text(
        "format = 1\n" + "".join(f'[[rule]]\nfile = "scene.eaf"\n{rule}\n' for rule in rules)
    )


def annotate_scene():
    return elan_isl.annotate([*GLOSSED_EAFS, "scene.eaf"], dry_run=True)


def suggest_glosses():
    report = annotate_scene()
    assert not report.failures
    return [suggestion.gloss for suggestion in report.files[-1].tiers[0].suggestions]


@pytest.mark.parametrize("layout", ["small", "sideways", "inverted", "cut off", "poster", "listener", "cuts"])
def test_annotate_finds_only_plausible_signer_without_settings(corpus, write_layout, layout):
    write_layout(layout)
    assert suggest_glosses() == SIGNS


def test_annotate_lists_people_and_each_listed_line_selects_one(corpus, write_layout):
    write_layout("inset")
    [failure] = annotate_scene().failures
    assert "more than one person" in failure.message
    assert "check --preview" in failure.message
    large_person_line, inset_line = REGION_LINE_PATTERN.findall(failure.message)
    write_rules(inset_line)
    assert suggest_glosses() == SIGNS
    write_rules(large_person_line)
    assert suggest_glosses() == SIGNS[::-1]


def test_annotate_refuses_side_with_two_people_and_later_region_replaces_it(corpus, write_layout):
    write_layout("gallery")
    write_rules('side = "left"')
    [failure] = annotate_scene().failures
    assert "more than one person on the left" in failure.message
    assert len(REGION_LINE_PATTERN.findall(failure.message)) == 2
    write_rules('side = "left"', "region = [0, 0, 480, 360]")
    assert suggest_glosses() == SIGNS


def test_annotate_divides_sides_between_two_people(corpus, write_layout):
    write_layout("pair left of center")
    write_rules('side = "right"')
    assert suggest_glosses() == SIGNS


@pytest.mark.parametrize(
    ("region", "expected_message"),
    [("[0.8, 0, 1, 0.4]", "shows nobody in the"), ("[0, 0, 1920, 1080]", "only 1280 by 720 pixels")],
)
def test_annotate_refuses_region_without_signer(corpus, write_layout, region, expected_message):
    write_layout("small")
    write_rules(f"region = {region}")
    [failure] = annotate_scene().failures
    assert expected_message in failure.message


@pytest.mark.parametrize(
    "rule",
    [
        "region = 2",
        "region = [0, 0, 1]",
        "region = [0.5, 0, 0.2, 1]",
        "region = [0, 0, 50, 100]",
        "region = [0, 0, 1.5, 1]",
        "region = [0, 0, nan, 1]",
        'region = [0, 0, 1, 1]\nside = "left"',
    ],
)
def test_settings_reject_invalid_region(corpus, rule):
    Path("elan-isl.toml").write_text(f"format = 1\n[[rule]]\n{rule}\n")
    with pytest.raises(SettingsError, match='"region"'):
        elan_isl.check("a.eaf")


def test_check_is_not_ready_and_draws_each_listed_person(corpus, write_layout):
    write_layout("inset")
    [file] = elan_isl.check("scene.eaf", preview_dir="previews", write_settings=True).files
    [tier] = file.tiers
    assert "more than one person" in file.faults[0]
    assert len(tier.signer_regions) == 2
    preview = cv2.imread(str(tier.preview)).astype(int)
    for region in tier.signer_regions:
        assert str(region) in Path("elan-isl.toml").read_text()
        blue, _, red = preview[round(360 * (region.top + region.bottom) / 2), round(640 * region.left)]
        assert red - blue > 80


def test_participants_with_different_regions_are_distinct_signers(corpus, write_layout, run):
    write_layout("gallery", participants="AB")
    write_rules('participant = "A"\nregion = [0, 0, 0.5, 0.5]', 'participant = "B"\nregion = [0, 0.5, 0.5, 1]')
    result = run("annotate", ".")
    assert "in the region [0, 0.5, 0.5, 1]" in result.stdout
    assert read_values("scene.eaf", "Gloss A-suggested") == SIGNS
    assert read_values("scene.eaf", "Gloss B-suggested") == SIGNS[::-1]
    for _ in range(2):  # The second search reads the cached index.
        hits = elan_isl.search([*GLOSSED_EAFS, "scene.eaf"], gloss=SIGNS[0]).hits
        assert {hit.span.region for hit in hits} >= {Region(0, 0, 0.5, 0.5), Region(0, 0.5, 0.5, 1)}
    names = [export.keypoints.name for export in elan_isl.export_keypoints("scene.eaf", "points").exports]
    assert names == ["scene.region_0_0_0.5_0.5.keypoints.npz", "scene.region_0_0.5_0.5_1.keypoints.npz"]


@pytest.mark.parametrize("command", [["check"], ["spell"], ["segment", "--tier", "Gloss A", "--tier", "Gloss B"]])
def test_two_regions_around_one_person_are_refused(corpus, write_layout, run, command):
    write_layout("small", participants="AB")
    write_rules('participant = "A"\nregion = [0, 0.5, 0.5, 1]', 'participant = "B"\nregion = [0, 400, 400, 720]')
    result = run(*command, "scene.eaf")
    assert result.exit_code == 1
    assert "both select the same person" in result.output


def test_thumbnails_and_plugin_follow_region(corpus, write_layout, plugin):
    write_layout("inset")
    write_rules("region = [0.77, 0.69, 1, 1]")
    model = elan_isl.train(GLOSSED_EAFS, "m", quick=True, segmenter_minutes=0).model.absolute()
    _, tiers = run_recognizer(plugin, corpus / "scene.mp4", build_spans([""] * len(SIGNS)), model=model)
    assert [gloss for *_, gloss in tiers["ISL-suggested"]] == SIGNS

    elan_isl.search("scene.eaf", gloss=SIGNS[0], model=model, spans_only=True, page="hits.html")
    encoded_images = re.findall(r"data:image/jpeg;base64,([\w+/=]+)", Path("hits.html").read_text())
    thumbnail = cv2.imdecode(np.frombuffer(base64.b64decode(encoded_images[-1]), np.uint8), cv2.IMREAD_COLOR_RGB)
    median_color = np.median(thumbnail[-30:, 60:84], axis=(0, 1))
    signer_distance, other_distance = (
        np.linalg.norm(median_color - draw(0, 0)[-10, 240]) for draw in (draw_signer, draw_other)
    )
    assert signer_distance < other_distance / 2


@pytest.mark.parametrize("command", [["segment"], ["spell"], ["keypoints", "-o", "points"]])
def test_other_commands_refuse_several_signers(corpus, write_layout, run, command):
    write_layout("inset")
    result = run(*command, "scene.eaf")
    assert result.exit_code == 1
    assert len(REGION_LINE_PATTERN.findall(result.stderr)) == 2


@pytest.mark.parametrize(
    ("layout", "expected_size_px", "map_points"),
    [
        ("small and sideways", [720, 1280], lambda points: 720 + 1j * (40 + 440j + points * 2 / 3)),
        ("small in 4K", [1280, 720], lambda points: (3200 + 200j + points) / 3),
    ],
)
def test_export_keypoints_uses_coordinates_of_displayed_picture(
    corpus, write_layout, layout, expected_size_px, map_points
):
    write_layout(layout)
    [export] = elan_isl.export_keypoints("scene.eaf", "points").exports
    arrays = np.load(export.keypoints)
    x, y, _ = arrays["hands"][6, 1].T
    expected_points = map_points(compute_hand_points(SIGNERS[3], SIGNS[0], 6 / 11)[1])
    assert arrays["picture"][6].tolist() == expected_size_px
    assert abs(x + 1j * y - expected_points).mean() < 4


def test_search_of_bare_video_needs_a_region_for_each_signer_and_marks_each_on_a_tier(corpus, write_layout):
    def search_video():
        return elan_isl.search("scene.eaf", like="a.eaf", at_ms=1000, write_tier=True)

    write_layout("gallery", participants="AB")
    with edit_eaf(Path("scene.eaf")) as root:
        etree.strip_elements(root, "ANNOTATION")
    with pytest.raises(elan_isl.ElanIslError, match='a "region" for each'):
        search_video()
    write_rules('participant = "A"\nregion = [0, 0, 0.5, 0.5]', 'participant = "B"\nregion = [0, 0.5, 0.5, 1]')
    report = search_video()
    first_hits = {hit.span.participant: hit.span for hit in reversed(report.hits)}
    assert first_hits["A"].start_ms + 200 < first_hits["B"].start_ms
    assert len(report.files[0].tiers) == 2


def test_search_includes_signer_whose_tier_is_empty(corpus, write_layout, caplog):
    def list_participants():
        return {hit.span.participant for hit in elan_isl.search("scene.eaf", like="a.eaf", at_ms=1000).hits}

    write_layout("gallery", participants="AB")
    with edit_eaf(Path("scene.eaf")) as root:
        etree.strip_elements(root.find("TIER[@TIER_ID='Gloss B']"), "ANNOTATION")
    write_rules('participant = "A"\nregion = [0, 0, 0.5, 0.5]')
    assert list_participants() == {"A"}
    assert "a signer with no spans was left out" in caplog.text
    write_rules('participant = "A"\nregion = [0, 0, 0.5, 0.5]', 'participant = "B"\nregion = [0, 0.5, 0.5, 1]')
    assert list_participants() == {"A", "B"}
