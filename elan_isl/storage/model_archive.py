"""The container of every model file: a zip archive with JSON metadata. Nothing in it is unpickled or extracted."""

import json
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import IO, Any

from elan_isl.errors import ModelError
from elan_isl.options import StrPath
from elan_isl.storage.file_status import compute_file_digest
from elan_isl.storage.output_files import OutputFile
from elan_isl.version import VERSION

PARSE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    RuntimeError,
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
)


@dataclass(frozen=True)
class ModelOrigin:
    """What a model was made from."""

    sources: Collection[Path] = ()
    """The EAFs, videos and models that were read. The model file is no more open than any of them."""
    base_digest: str | None = None
    """The result of `compute_base_digest` from before the training."""


UNKNOWN_ORIGIN = ModelOrigin()


def compute_base_digest(output_path: Path, start_from: StrPath | None) -> str | None:
    """Return the hash of `output_path` if it is also the model `start_from`, to detect a concurrent update."""
    with suppress(OSError):  # An unreadable model is reported when it is loaded.
        if start_from and output_path.samefile(start_from):
            return compute_file_digest(output_path).hex()
    return None


class ArchiveReader:
    """Reads the members of an open archive, with a size limit that guards against decompression bombs."""

    def __init__(self, archive: zipfile.ZipFile, metadata_name: str, max_metadata_bytes: int) -> None:
        self._archive = archive
        self.metadata_bytes = self.read_member(metadata_name, max_metadata_bytes)
        self.metadata: dict[str, Any] = json.loads(self.metadata_bytes)

    def has_member(self, name: str) -> bool:
        """Return whether the archive has a member `name`."""
        return name in self._archive.namelist()

    def read_member(self, name: str, max_bytes: int) -> bytes:
        """Return the content of the member `name`. Raise ValueError if it is larger than `max_bytes`."""
        with self.open_member(name, max_bytes) as stream:
            return stream.read(self._archive.getinfo(name).file_size)

    def open_member(self, name: str, max_bytes: int) -> IO[bytes]:
        """Return a stream of the member `name`. Raise ValueError if it is larger than `max_bytes`."""
        member = self._archive.getinfo(name)
        if member.file_size > max_bytes:
            raise ValueError(f"member {name} has {member.file_size} bytes, over the limit of {max_bytes}")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"member {name} has the unsupported compression type {member.compress_type}")
        return self._archive.open(member)


@dataclass(frozen=True)
class ModelArchive:
    """The archive format of one kind of model."""

    kind: str
    """The value of "kind" in the metadata."""
    format_version: int
    """The format that is written. Every earlier one is read too."""
    description: str
    """The kind of model, as error messages name it."""
    command: str
    """The command that creates such a model."""
    metadata_name: str
    weights_name: str
    max_metadata_bytes: int

    @contextmanager
    def open_reader(self, path: Path | Traversable) -> Iterator[ArchiveReader]:
        """Yield a reader for the archive at `path`.

        Raises:
            ModelError: If the archive cannot be read or has another format, or if the block raises a parse error.
        """
        try:
            with path.open("rb") as file, zipfile.ZipFile(file) as archive:
                reader = ArchiveReader(archive, self.metadata_name, self.max_metadata_bytes)
                self._check_metadata(reader.metadata)
                yield reader
        except OSError as error:
            raise ModelError(
                f"{path}: cannot be read: {error.strerror}.\n  Check the path of the {self.description}."
            ) from error
        except ModelError as error:
            raise ModelError(f"{path}: {error}") from error
        except PARSE_ERRORS as error:
            raise ModelError(
                f"{path}: is damaged, or is not a {self.description} made by elan-isl {self.command}.\n"
                "  Copy it again, or train a new one."
            ) from error

    def check_destination(self, path: Path) -> None:
        """Raise ModelError if `path` is not writable, or exists and is not an archive of this kind."""
        self._build_output_file(path).check_destination()

    def write_members(
        self,
        path: Path,
        metadata: Mapping[str, Any],
        members: Mapping[str, bytes],
        compressed: Collection[str] = (),
        origin: ModelOrigin = UNKNOWN_ORIGIN,
    ) -> None:
        """Write an archive atomically. Its members have no date, so equal models give equal files.

        Args:
            path: The file to write.
            metadata: The JSON fields besides "kind", "format" and "made_by".
            members: The content of each other member, by name.
            compressed: The names of the members to compress.
            origin: What the model was made from.
        """
        header = {"kind": self.kind, "format": self.format_version, "made_by": f"elan-isl {VERSION}"}
        metadata_bytes = json.dumps({**header, **metadata}, ensure_ascii=False).encode()
        output_file = replace(self._build_output_file(path), sources=origin.sources, expected_digest=origin.base_digest)
        with output_file.open_writer() as file, zipfile.ZipFile(file, "w") as archive:
            for name, content in {self.metadata_name: metadata_bytes, **members}.items():
                compression = zipfile.ZIP_DEFLATED if name in compressed else zipfile.ZIP_STORED
                archive.writestr(zipfile.ZipInfo(name), content, compression)

    def _check_metadata(self, metadata: Mapping[str, Any]) -> None:
        if metadata["kind"] != self.kind:
            raise ValueError(f"kind is {metadata['kind']!r}, not {self.kind!r}")
        if metadata["format"] not in range(1, self.format_version + 1):
            raise ModelError(
                f"is in format {metadata['format']!r}, and this elan-isl reads up to format {self.format_version}.\n"
                "  Upgrade elan-isl."
            )

    def _build_output_file(self, path: Path) -> OutputFile:
        return OutputFile(path, self.description, self._has_required_members, error_type=ModelError)

    def _has_required_members(self, path: Path) -> bool:
        try:
            with zipfile.ZipFile(path) as archive:
                return {self.metadata_name, self.weights_name} <= set(archive.namelist())
        except zipfile.BadZipFile:
            return False


def format_model_name(label: str, digest: str) -> str:
    """Return the name that identifies a model in the files that it annotates: `label` and the start of `digest`."""
    return f"{''.join(filter(str.isprintable, label))} {digest[:8]}"
