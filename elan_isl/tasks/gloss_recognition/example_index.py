"""The labeled examples of a classifier, indexed so that one more can be added in a few milliseconds."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from elan_isl.corpus.gloss_types import learn_gloss_types
from elan_isl.spans import Sign
from elan_isl.tasks.gloss_recognition.examples import Examples, compute_vector_scales
from elan_isl.tasks.gloss_recognition.text_context import TextContextIndex
from elan_isl.tasks.gloss_recognition.timelines import TimelineIndex
from elan_isl.tracking.sample_format import BoolArray, FloatArray

NO_LABEL = -1
SPARE_ROW_COUNT = 256
LEXICAL_TYPE_CODE = 0


class ExampleIndex:
    """Gives each of the `examples` a row, and each gloss a label, in order of insertion."""

    def __init__(self, examples: Examples) -> None:
        self.signs: list[Sign] = []
        self.glosses: list[str] = []
        self.label_by_gloss: dict[str, int] = {}
        self.labels = np.zeros(0, np.intp)
        self.embeddings = examples.embeddings[:0]
        self._embedding_buffer = self.embeddings
        self.vector_scales = compute_vector_scales(self.embeddings)
        self.disabled_rows: list[int] = []
        self._gloss_types = learn_gloss_types(sign.gloss for sign in examples.signs)
        self._type_codes: dict[str | None, int] = {None: LEXICAL_TYPE_CODE}
        self._gloss_type_codes: list[int] = []
        self.timelines = TimelineIndex()
        self._codes: dict[str, dict[str, int]] = defaultdict(dict)
        self._example_codes = {field: np.zeros(0, np.intp) for field in ("gloss", "signer")}
        self._text_context: TextContextIndex | None = None
        self.add_examples(examples)

    def __len__(self) -> int:
        return len(self.signs)

    def add_examples(self, examples: Examples) -> None:
        """Append `examples`."""
        new_glosses = sorted({sign.gloss for sign in examples.signs}.difference(self.label_by_gloss))
        self.label_by_gloss.update({gloss: label for label, gloss in enumerate(new_glosses, len(self.glosses))})
        self.glosses += new_glosses
        for gloss_type in map(self._gloss_types.get_type, new_glosses):
            self._gloss_type_codes.append(self._type_codes.setdefault(gloss_type, len(self._type_codes)))
        self.signs += examples.signs
        new_labels = np.array([self.label_by_gloss[sign.gloss] for sign in examples.signs], np.intp)
        self.labels = np.concatenate([self.labels, new_labels])
        self._append_embeddings(examples.embeddings)
        self.vector_scales = np.concatenate([self.vector_scales, compute_vector_scales(examples.embeddings)])
        self.timelines.add_examples(examples.signs)
        for field, example_codes in self._example_codes.items():
            codes = self._codes[field]
            new_codes = [codes.setdefault(getattr(sign, field), len(codes)) for sign in examples.signs]
            self._example_codes[field] = np.concatenate([example_codes, np.array(new_codes, np.intp)])
        if self._text_context:
            self._text_context.add_glosses(new_glosses)
            self._text_context.add_examples(examples.signs)
        vars(self).pop("_buckets", None)

    def get_text_context(self) -> TextContextIndex:
        """Return the index of context words, which is built on first use, since many corpora have none."""
        if not self._text_context:
            self._text_context = TextContextIndex()
            self._text_context.add_glosses(self.glosses)
            self._text_context.add_examples(self.signs)
        return self._text_context

    def compute_type_productivities(self) -> FloatArray:
        """Return, for each gloss, the Good-Turing estimate that a sign of its type has a new gloss, or 0 if lexical."""
        type_codes = np.array(self._gloss_type_codes)
        counts = np.bincount(self.labels)
        productivities = np.bincount(type_codes, counts == 1) / (np.bincount(type_codes, counts) + 1)
        productivities[LEXICAL_TYPE_CODE] = 0
        return np.asarray(productivities[type_codes], np.float32)

    def get_vectors(self, rows: NDArray[np.intp]) -> FloatArray:
        """Return `concatenate_streams` of the embeddings in `rows`, which may have any shape."""
        vectors: FloatArray = (self.embeddings[rows] * self.vector_scales[rows][..., None]).reshape(*rows.shape, -1)
        return vectors

    def match_field(self, signs: Sequence[Sign], field: str) -> BoolArray:
        """Return where an example equals one of `signs` in the attribute `field`, with shape (examples, spans)."""
        span_codes = [self._codes[field].get(getattr(sign, field), NO_LABEL) for sign in signs]
        mask: BoolArray = self._example_codes[field][:, None] == np.array(span_codes)
        return mask

    def reduce_by_gloss(self, ufunc: np.ufunc, values: NDArray[Any]) -> FloatArray:
        """Reduce `values` of shape (examples, spans) to (glosses, spans) with a `ufunc` such as `np.add`."""
        reduced = np.empty((len(self.glosses), values.shape[1]), np.float32)
        for labels, rows in self._buckets:
            reduced[labels] = ufunc.reduce(values[rows], axis=1, dtype=np.float32)
        return reduced

    def _append_embeddings(self, embeddings: FloatArray) -> None:
        """Append `embeddings` to a buffer with spare rows, so that adding one example does not copy all of them."""
        old_count = len(self.embeddings)
        count = old_count + len(embeddings)
        if count > len(self._embedding_buffer):
            self._embedding_buffer = np.empty((count + SPARE_ROW_COUNT, *embeddings.shape[1:]), self.embeddings.dtype)
            self._embedding_buffer[:old_count] = self.embeddings
        self._embedding_buffer[old_count:count] = embeddings
        self.embeddings = self._embedding_buffer[:count]

    @cached_property
    def _buckets(self) -> list[tuple[NDArray[np.intp], NDArray[np.intp]]]:
        """The labels of the glosses with each example count, and their rows as a table that one call can reduce."""
        counts = np.bincount(self.labels)
        sorted_rows = np.argsort(self.labels, kind="stable")
        offsets = counts.cumsum() - counts
        buckets = []
        for count in np.unique(counts):
            labels = np.flatnonzero(counts == count)
            buckets.append((labels, sorted_rows[offsets[labels, None] + np.arange(count)]))
        return buckets
