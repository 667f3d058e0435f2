"""Saving the hits of a search as tiers of the files in which they were found."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from elan_isl.commands.file_batch import FileBatch
from elan_isl.corpus.bare_videos import create_blank_document, get_eaf_path, is_video
from elan_isl.corpus.paths import read_document
from elan_isl.eaf.elements import Annotation
from elan_isl.eaf.media import find_time_origins
from elan_isl.eaf.saving import save_in_place, save_new_file
from elan_isl.errors import EafError
from elan_isl.options import Stage
from elan_isl.results import Hit, MarkedFile
from elan_isl.tiers.hit_tiers import HitWriter, build_hit_annotation


def save_hit_tiers(batch: FileBatch, hits: Sequence[Hit]) -> tuple[MarkedFile, ...]:
    """Add a tier of `hits` for each signer to each file that has any. `batch` receives the files that fail.

    The hits in a video go to the EAF beside it, which is created if it is missing.
    """
    # The hits of one signer in one video never overlap, as ELAN requires of a tier.
    annotations: dict[Path, dict[tuple[str, object], list[Annotation]]] = defaultdict(lambda: defaultdict(list))
    for rank, hit in enumerate(hits, 1):
        span = hit.span
        signer = span.participant, (span.video, span.time_origin_ms, span.side, span.region)
        if span.end_ms > span.start_ms:  # ELAN cannot show an annotation that has no duration.
            annotations[span.path][signer].append(build_hit_annotation(rank, hit))
    origins_ms = {hit.span.path: hit.span.time_origin_ms for hit in hits}

    def save_file(path: Path) -> MarkedFile:
        eaf_path = get_eaf_path(path)
        is_new = is_video(path) and not os.path.lexists(eaf_path)
        document = create_blank_document(path) if is_new else read_document(eaf_path)
        if is_video(path) and not is_new:
            links = document.root.iterfind("HEADER/MEDIA_DESCRIPTOR")
            if find_time_origins(path, links, eaf_path) != {origins_ms[path]}:
                raise EafError(
                    f'its hits were not saved: "{eaf_path.name}" links another video, or this one with an offset.\n'
                    "  If it belongs to this video, pass that file instead. If not, rename one of them."
                )
        writer = HitWriter(document)
        tier_names = tuple(
            writer.write_hits(signer_annotations, participant)
            for (participant, _), signer_annotations in annotations[path].items()
        )
        if is_new:
            save_new_file(writer, [path])
            return MarkedFile(eaf_path, tier_names, written=eaf_path, backup=None)
        backup_path = save_in_place(writer)
        return MarkedFile(eaf_path, tier_names, written=eaf_path if backup_path else None, backup=backup_path)

    return tuple(batch.process_files(list(annotations), save_file, Stage.WRITING).values())
