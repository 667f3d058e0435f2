"""Windows's discretionary access control lists (DACLs), in the binary form of [MS-DTYP] section 2.4."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

DESCRIPTOR_HEADER = struct.Struct("<BBHIIII")
ACL_HEADER = struct.Struct("<BBHHH")
ENTRY_HEADER = struct.Struct("<BBHI")
PROTECTED_DACL_CONTROL = 0x8000 | 0x1000 | 0x0004  # SE_SELF_RELATIVE, SE_DACL_PROTECTED and SE_DACL_PRESENT.
ALLOW, DENY = 0, 1
INHERIT_ONLY_FLAG = 0x08
FULL_CONTROL = 0x1F01FF
EVERYONE_SID = bytes.fromhex("010100000000000100000000")


class AccessEntry(NamedTuple):
    """An entry that allows or denies the rights in `mask` to the user or group `sid`."""

    entry_type: int
    mask: int
    sid: bytes


def parse_dacl(descriptor: bytes) -> list[AccessEntry]:
    """Return the entries of the self-relative `descriptor` that apply to the file itself."""
    *_, offset = DESCRIPTOR_HEADER.unpack_from(descriptor)
    if not offset:  # A file with no DACL, as on FAT, is open to everyone.
        return [AccessEntry(ALLOW, FULL_CONTROL, EVERYONE_SID)]
    entry_count = ACL_HEADER.unpack_from(descriptor, offset)[3]
    offset += ACL_HEADER.size
    entries = []
    for _ in range(entry_count):
        entry_type, flags, size, mask = ENTRY_HEADER.unpack_from(descriptor, offset)
        if entry_type in (ALLOW, DENY) and not flags & INHERIT_ONLY_FLAG:
            entries.append(AccessEntry(entry_type, mask, descriptor[offset + ENTRY_HEADER.size : offset + size]))
        offset += size
    return entries


def restrict_descriptor(descriptor: bytes, source_descriptors: Sequence[bytes], user_sid: bytes) -> bytes:
    """Return `descriptor` without the rights that any of `source_descriptors` withholds.

    If that changes it, the result inherits nothing from its directory, and gives `user_sid` full control.
    """
    original_entries = parse_dacl(descriptor)
    entries = original_entries
    for source_entries in map(parse_dacl, source_descriptors):
        denials = [entry for entry in source_entries if entry.entry_type == DENY and entry not in entries]
        entries = denials + [_restrict_entry(entry, source_entries) for entry in entries]
    if entries == original_entries:
        return descriptor
    # The first matching entry decides, so the user keeps control even if a source is write-protected by a denial.
    return build_descriptor([AccessEntry(ALLOW, FULL_CONTROL, user_sid), *(entry for entry in entries if entry.mask)])


def build_descriptor(entries: Sequence[AccessEntry]) -> bytes:
    """Return a self-relative security descriptor whose DACL has `entries`, and inherits none."""
    body = b"".join(ENTRY_HEADER.pack(kind, 0, ENTRY_HEADER.size + len(sid), mask) + sid for kind, mask, sid in entries)
    header = DESCRIPTOR_HEADER.pack(1, 0, PROTECTED_DACL_CONTROL, 0, 0, 0, DESCRIPTOR_HEADER.size)
    return header + ACL_HEADER.pack(2, 0, ACL_HEADER.size + len(body), len(entries), 0) + body


def _restrict_entry(entry: AccessEntry, source_entries: Sequence[AccessEntry]) -> AccessEntry:
    if entry.entry_type == DENY:
        return entry
    allowed_mask = 0
    for source_entry in source_entries:
        if source_entry.entry_type == ALLOW and source_entry.sid in (entry.sid, EVERYONE_SID):
            allowed_mask |= source_entry.mask
    return entry._replace(mask=entry.mask & allowed_mask)
