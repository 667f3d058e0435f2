"""The set-up that every command and recognizer shares: hardware, cache, recordings and model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Self

from elan_isl.commands.file_batch import FileBatch, list_source_paths
from elan_isl.compute.hardware import choose_hardware
from elan_isl.compute.resources import ComputeResources
from elan_isl.corpus.corpus_file import Recording
from elan_isl.corpus.gloss_languages import unify_gloss_languages
from elan_isl.corpus.recordings import read_recordings
from elan_isl.errors import ModelError, Skip
from elan_isl.options import Device, Progress, StrPath, ignore_progress
from elan_isl.results import build_no_usable_spans_error
from elan_isl.storage.cache import Cache
from elan_isl.storage.sources import Sources
from elan_isl.tasks.gloss_recognition.embedding import EmbeddingResult, embed_spans
from elan_isl.tasks.gloss_recognition.gloss_renames import apply_gloss_renames
from elan_isl.tasks.gloss_recognition.model_file import Model, load_model
from elan_isl.tracking.span_clips import SpanClip


class RunContext(FileBatch):
    """A context manager that holds the resources and the file failures of one run.

    Args:
        device: Where the networks run.
        jobs: The maximum number of cores.
        scheduler: The address of a Dask scheduler to track on.
        progress: Receives each stage's progress.
    """

    def __init__(
        self,
        device: Device = Device.AUTO,
        jobs: int | None = None,
        scheduler: str | None = None,
        progress: Progress = ignore_progress,
    ) -> None:
        super().__init__(progress)
        self.hardware = choose_hardware(device, jobs, scheduler)
        self.resources = ComputeResources(self.hardware, Cache(), progress)
        self.source_paths: set[Path] = set()
        """The EAFs, videos and models that this run has read, which limit the access to its outputs."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.resources.cache.close()
        self.hardware.close()

    def load_recordings(
        self,
        paths: Sequence[Path],
        tiers: Sequence[str],
        media_dirs: Sequence[StrPath],
        video: StrPath | None = None,
        context_tiers: Sequence[str] | None = (),
    ) -> list[Recording]:
        """Read the gloss tiers of `paths`, and record a failure for each file that cannot be read.

        `tiers`, `media_dirs`, `video` and `context_tiers` are as for `annotate`. By default, no context is read.
        """
        recordings, failures = read_recordings(paths, tiers, video, media_dirs, context_tiers=context_tiers)
        self.failures += failures
        self.source_paths |= list_source_paths(recordings)
        return unify_gloss_languages(recordings)

    def load_model(
        self, path: StrPath | None, recordings: Sequence[Recording] = (), with_samples: bool = False
    ) -> Model:
        """Load the model at `path`, or the bundled one, with its glosses spelled as `recordings` spell them now.

        `with_samples` also loads the examples' samples, which training needs.
        """
        if path:
            self.source_paths.add(Path(path))
        return apply_gloss_renames(load_model(Path(path) if path else None, with_samples), recordings)

    def embed_spans(
        self,
        recordings: Sequence[Recording],
        model: Model,
        span_filter: Callable[[SpanClip], bool] | None = None,
        keep_samples: bool = False,
    ) -> EmbeddingResult:
        """Call `embedding.embed_spans` with the network of `model`, and record its failures."""
        self.source_paths |= list_source_paths(recordings)
        embedded = embed_spans(recordings, model.embedder, self.resources, span_filter, keep_samples)
        failed_paths = self.failed_paths
        self.failures += [failure for failure in embedded.failures if failure.path not in failed_paths]
        return embedded

    def get_sources(self, corpus_paths: Iterable[Path]) -> Sources:
        """Return what this run has read so far, for a page or a table about the EAFs `corpus_paths`."""
        return Sources(frozenset(corpus_paths), frozenset(self.source_paths))

    def build_error(self, message: str, skipped: Mapping[Skip, int] | None = None) -> ModelError:
        """Return an error with `message`, preceded by its likely causes: the failures and the `skipped` spans."""
        return build_no_usable_spans_error(message, self.failures, skipped)

    def check_model_replaceable(self, output_path: Path) -> None:
        """Raise ModelError if files have failed and `output_path` exists, since it may hold their examples."""
        if self.failures and output_path.exists():
            raise self.build_error(
                f"{output_path}: was not replaced, since it may hold examples from those files.\n"
                "  Fix them, or choose another name."
            )
