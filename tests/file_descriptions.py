"""Text descriptions of the files that commands write, for comparison with the golden files."""

import hashlib
import io
import json
import zipfile

import cv2
import numpy as np
from lxml import etree, html

EXACT_ONLY = "[exact] "
"""Prefix of the lines that the portable mode ignores."""
BLOCK_TAGS = ("title", "h1", "h2", "h3", "p", "li", "tr", "dt", "dd", "figure", "figcaption", "caption", "div", "svg")


def compute_digest(content):
    return hashlib.sha256(content).hexdigest()[:16]


def describe_array(name, array):
    yield f"{name}: {array.dtype.str} {array.shape}"
    yield f"  mean {np.nanmean(array.astype(float)):.3f}"
    yield f"{EXACT_ONLY}sha256 {compute_digest(array.tobytes())}"


def describe_arrays(content):
    with np.load(io.BytesIO(content)) as arrays:
        for name in arrays.files:
            yield from describe_array(name, arrays[name])


def describe_model(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for name in archive.namelist():
            member = archive.read(name)
            if name.endswith(".json"):
                yield name
                yield from describe_model_metadata(json.loads(member))
            else:
                yield f"{name}: {len(member)} bytes"
                yield f"{EXACT_ONLY}sha256 {compute_digest(member)}"


def describe_model_metadata(metadata):
    for key, value in metadata.items():
        if key == "examples":
            yield from (f"  example: {json.dumps(example)}" for example in value)
        elif key == "calibrations":
            for name, calibration in value.items():
                for field, numbers in calibration.items():
                    yield f"  calibration {name!r} {field}: {', '.join(numbers)}"
                    yield f"{EXACT_ONLY}{list(numbers.values())}"
        else:
            yield f"  {key}: {json.dumps(value)}"


def describe_page(content):
    """Yield the element counts and the visible text, which do not depend on the markup's whitespace or style."""
    root = html.fromstring(content.decode())
    etree.strip_elements(root, "style", "script", with_tail=False)
    for tag in ("img", "svg", "table", "tr"):
        yield f"{tag} count: {len(root.findall(f'.//{tag}'))}"
    images = "".join(image.get("src") for image in root.iter("img"))
    yield f"{EXACT_ONLY}images sha256 {compute_digest(images.encode())}"
    for element in root.iter(etree.Element):
        separator = "\u2029" if element.tag in BLOCK_TAGS else " "
        element.text = separator + (element.text or "")
        element.tail = separator + (element.tail or "")
    yield from filter(None, (" ".join(block.split()) for block in root.text_content().split("\u2029")))


def describe_image(content):
    yield from describe_array("pixels", cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED))


def describe_time_series(content):
    """Individual samples depend on the CPU, so only the exact mode compares them."""
    for line in content.decode().splitlines():
        yield EXACT_ONLY + line if line.startswith("<i ") else line


def describe_file(path, content):
    if path.name.endswith(".wrists.xml"):
        return describe_time_series(content)
    match path.suffix:
        case ".model" | ".letters":
            return describe_model(content)
        case ".npz":
            return describe_arrays(content)
        case ".html":
            return describe_page(content)
        case ".png" | ".jpg":
            return describe_image(content)
        case ".bak" | ".lock" | ".mp4":
            return []
    return content.decode().splitlines()
