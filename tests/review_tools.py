"""Test helpers that write suggestions without a video, and that simulate the edits of a review in ELAN."""

import copy
import shutil

from eaf_tools import GLOSS, SUGGESTED, add_cell, edit_eaf, find_cells, find_tier, remove_cell
from lxml import etree

from elan_isl.eaf.document import Document
from elan_isl.eaf.saving import save_in_place
from elan_isl.tiers.suggestion_writer import SuggestionWriter

DEFAULT_PROBABILITY = 0.8
PLUGIN_THRESHOLD = 0.5


def write_suggestions(path, glosses, tier=GLOSS):
    """Write suggestions under `tier` of the file at `path`, and return the ids of the spans that were preserved.

    `glosses` is one gloss for every span, or maps span ids to a gloss or to a (gloss, probability) pair.
    """
    document = Document.read_file(path)
    if isinstance(glosses, str):
        glosses = dict.fromkeys((span.id for span in document.get_annotations(document.find_tier(tier))), glosses)
    suggestions = {}
    for span_id, value in glosses.items():
        gloss, probability = value if isinstance(value, tuple) else (value, DEFAULT_PROBABILITY)
        suggestions[span_id] = (gloss, f"{gloss or 'MAYBE'} {probability:.2f} | {span_id} 0.10")
    writer = SuggestionWriter(document, "elan-isl test")
    preserved_ids = writer.write_suggestions(tier, suggestions)
    save_in_place(writer)
    return preserved_ids


def get_span_id(annotation):
    """Return the id of the parent of `annotation`, or its own id if it is time-aligned."""
    return annotation.get("ANNOTATION_REF") or annotation.get("ANNOTATION_ID")


def read_cell_values(path, tier=SUGGESTED):
    """Return the values on `tier` of the file at `path`, by span id."""
    cells = find_cells(etree.parse(path).getroot(), tier)
    return {get_span_id(cell): cell[0].text or "" for cell in cells}


def read_glosses(path, tier=GLOSS):
    """Return the values on `tier` of the file at `path`, in file order."""
    return list(read_cell_values(path, tier).values())


def read_annotations(path, tier=GLOSS):
    """Return the annotations on `tier` of the file at `path`, in time order."""
    document = Document.read_file(path)
    return document.get_annotations(document.find_tier(tier))


def read_guess_ids(path, tier=GLOSS):
    """Return the ids of the guesses on `tier` of the file at `path`."""
    return [span.id for span in read_annotations(path, tier) if span.is_guess]


def set_values(path, tier, **texts):
    """Type `texts`, given by span id, on `tier` of the file at `path`. This removes their vocabulary links."""
    with edit_eaf(path) as root:
        for cell in find_cells(root, tier):
            if get_span_id(cell) in texts:
                cell[0].text = texts[get_span_id(cell)]
                cell.attrib.pop("CVE_REF", None)


def save_without_edits(path):
    """Change only the layout of the file at `path`, as ELAN does when it saves."""
    path.write_bytes(path.read_bytes().replace(b" ANNOTATION_ID=", b"\n ANNOTATION_ID=", 1))


def replace_in_values(path, old_text, new_text, tiers=()):
    """Run Find and Replace on the file at `path`, on the named `tiers` or else on all."""
    with edit_eaf(path) as root:
        for tier in [find_tier(root, name) for name in tiers] or root.findall("TIER"):
            for value in tier.iter("ANNOTATION_VALUE"):
                value.text = (value.text or "").replace(old_text, new_text)


def drop_header_properties(path):
    """Save the file at `path` as a tool that does not preserve header properties does."""
    with edit_eaf(path) as root:
        etree.strip_elements(root, "PROPERTY")


def find_annotation(root, annotation_id):
    """Return the element under `root` that has `annotation_id`."""
    return root.find(f"TIER/ANNOTATION/*[@ANNOTATION_ID='{annotation_id}']")


def find_children(root, annotation_id):
    """Return the annotations under `root` that refer to `annotation_id`."""
    return root.findall(f"TIER/ANNOTATION/*[@ANNOTATION_REF='{annotation_id}']")


def add_time_slot(root, time_ms):
    """Add a time slot at `time_ms` to `root`, and return its id."""
    time_order = root.find("TIME_ORDER")
    slot_id = f"ts{1000 + len(time_order)}"
    etree.SubElement(time_order, "TIME_SLOT", TIME_SLOT_ID=slot_id, TIME_VALUE=str(time_ms))
    return slot_id


def add_span(root, tier, span_id, start_ms, end_ms, value=""):
    """Add a time-aligned annotation to the tier of `root` that is named `tier`."""
    span = etree.SubElement(
        etree.SubElement(find_tier(root, tier), "ANNOTATION"),
        "ALIGNABLE_ANNOTATION",
        ANNOTATION_ID=span_id,
        TIME_SLOT_REF1=add_time_slot(root, start_ms),
        TIME_SLOT_REF2=add_time_slot(root, end_ms),
    )
    etree.SubElement(span, "ANNOTATION_VALUE").text = value


def add_tier(root, name, **attributes):
    """Add and return an empty tier with `name` and `attributes`, after the last tier of `root`."""
    tier = etree.Element("TIER", {"TIER_ID": name, "LINGUISTIC_TYPE_REF": "default-lt", **attributes})
    root.findall("TIER")[-1].addnext(tier)
    return tier


def retime_span(path, span_id, offset_ms):
    """Move the end of the span `span_id` in the file at `path` by `offset_ms`."""
    with edit_eaf(path) as root:
        span = find_annotation(root, span_id)
        end_slot = root.find(f"TIME_ORDER/*[@TIME_SLOT_ID='{span.get('TIME_SLOT_REF2')}']")
        span.set("TIME_SLOT_REF2", add_time_slot(root, int(end_slot.get("TIME_VALUE")) + offset_ms))


def split_span(path, span_id, new_span_id, at_ms):
    """Split the span `span_id` at `at_ms` as ELAN does: `new_span_id` gets a copy of its value and its children."""
    with edit_eaf(path) as root:
        span = find_annotation(root, span_id)
        new_wrapper = copy.deepcopy(span.getparent())
        span.getparent().addnext(new_wrapper)
        new_wrapper[0].attrib.update({"ANNOTATION_ID": new_span_id, "TIME_SLOT_REF1": add_time_slot(root, at_ms)})
        span.set("TIME_SLOT_REF2", add_time_slot(root, at_ms))
        for index, child in enumerate(find_children(root, span_id)):
            add_cell(child.getparent().getparent(), f"{new_span_id}{index}0", new_span_id, child[0].text)


def merge_spans(path, span_id, next_span_id):
    """Merge `next_span_id` into `span_id` as ELAN does: their values and their children's are joined with a space."""
    with edit_eaf(path) as root:
        retained_annotations = [find_annotation(root, span_id), *find_children(root, span_id)]
        removed_annotations = [find_annotation(root, next_span_id), *find_children(root, next_span_id)]
        retained_annotations[0].set("TIME_SLOT_REF2", removed_annotations[0].get("TIME_SLOT_REF2"))
        for retained, removed in zip(retained_annotations, removed_annotations, strict=True):
            retained[0].text = f"{retained[0].text or ''} {removed[0].text or ''}"
            remove_cell(removed)


def add_plugin_tiers(path, predictions, suffix=""):
    """Add the tiers of one plugin run to the file at `path`, with `suffix` after their names and annotation ids.

    `predictions` has a (gloss, probability) pair for each second from 0. Below `PLUGIN_THRESHOLD` it is not suggested.
    """
    suggested_name = f"ISL-suggested{suffix}"
    candidates_name = f"ISL-candidates{suffix}"
    with edit_eaf(path) as root:
        add_tier(root, suggested_name)
        add_tier(root, candidates_name)
        for number, (gloss, probability) in enumerate(predictions, start=1):
            times_ms = (1000 * (number - 1), 1000 * number)
            add_span(root, candidates_name, f"c{number}{suffix}", *times_ms, f"{gloss} {probability:.2f} | OTHER 0.01")
            if probability >= PLUGIN_THRESHOLD:
                add_span(root, suggested_name, f"s{number}{suffix}", *times_ms, gloss)


def copy_elan_reviewed_file(shared, directory):
    """Copy a file that ELAN saved after a review from `shared` to `directory`, and return its path.

    The captured file has no header record, so this adds the one that annotate would have written for its suggestions.
    """
    before_path = shutil.copyfile(shared / "elan/captures/review/before.eaf", directory / "before.eaf")
    after_path = shutil.copyfile(shared / "elan/captures/review/after.eaf", directory / "after.eaf")
    tier_names = [f"{GLOSS}-suggested", f"{GLOSS}-candidates"]
    captured_cells = {name: find_cells(etree.parse(before_path).getroot(), name) for name in tier_names}
    with edit_eaf(before_path) as root:
        for name in tier_names:
            root.remove(find_tier(root, name))
    suggestions = {
        get_span_id(suggested): (suggested[0].text or "", candidates[0].text)
        for suggested, candidates in zip(*captured_cells.values(), strict=True)
    }
    writer = SuggestionWriter(Document.read_file(before_path), "elan-isl test")
    writer.write_suggestions(GLOSS, suggestions)
    record = writer.root.find("HEADER/PROPERTY[@NAME='elan-isl.suggestions']")
    for name in tier_names:
        for generated, captured in zip(find_cells(writer.root, name), captured_cells[name], strict=True):
            record.text = record.text.replace(
                f'"{generated.get("ANNOTATION_ID")}"', f'"{captured.get("ANNOTATION_ID")}"'
            )
    after_path.write_bytes(after_path.read_bytes().replace(b"</HEADER>", etree.tostring(record) + b"</HEADER>"))
    return after_path
