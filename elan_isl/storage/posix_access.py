"""File access on Linux and macOS: owners, modes, POSIX access control lists (ACLs) and extended attributes."""

import ctypes
import os
import stat
import struct
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from operator import and_, or_
from pathlib import Path
from typing import TYPE_CHECKING

assert sys.platform != "win32" or not TYPE_CHECKING  # This makes mypy skip the module on Windows.

READ, WRITE, EXECUTE = 4, 2, 1
ALL_PERMISSIONS = READ | WRITE | EXECUTE

# The layout of an ACL is in Linux's include/uapi/linux/posix_acl_xattr.h, and its tags are in posix_acl.h.
ACL_ATTRIBUTE = "system.posix_acl_access"
ACL_HEADER = struct.pack("<I", 2)
ACL_ENTRY = struct.Struct("<HHI")
TAG_OWNER, TAG_USER, TAG_OWNING_GROUP, TAG_GROUP, TAG_MASK, TAG_OTHER = 1, 2, 4, 8, 16, 32
UNDEFINED_ID = 0xFFFFFFFF
COPYFILE_ACL_AND_XATTR = 1 | 4  # These flags are in macOS's copyfile.h.


@dataclass(frozen=True)
class Permissions:
    """The effective permission bits of each user and group. `users` includes the owner, and `groups` the group."""

    owner_id: int
    group_id: int
    users: dict[int, int]
    groups: dict[int, int]
    other: int

    def get_user_bits(self, user_id: int) -> int:
        """Return the bits that `user_id` has, whichever groups that user is in."""
        return self.users.get(user_id, _intersect_bits([self.other, *self.groups.values()]))

    def get_group_bits(self, group_id: int | None) -> int:
        """Return the bits that every member of `group_id` has, or that every user has if it is None."""
        group_bits = [bits for key, bits in self.groups.items() if key == group_id]
        named_user_bits = [bits for user_id, bits in self.users.items() if user_id != self.owner_id]
        return _intersect_bits([*(group_bits or [self.other, *self.groups.values()]), *named_user_bits])


def create_private_file(path: Path) -> int:
    """Create `path` for its owner alone, and return a descriptor to write to."""
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)


def get_change_time(path: Path) -> int:
    """Return the time of the last change to the content or metadata of `path`, which no program can set."""
    return max(path.stat().st_ctime_ns, path.lstat().st_ctime_ns)


def set_access(path: Path, template: Path, sources: Collection[Path], keep_identity: bool) -> list[str]:
    """Give `path` the access of `template`, less what any of `sources` denies, and return what could not be set.

    With `keep_identity`, the owner and the extended attributes of `template` are copied too.
    """
    permissions = read_permissions(template)
    if sources:
        # The owner of an earlier output may have no access to the sources of this one.
        permissions = _transfer_permissions(permissions, path.stat().st_uid, permissions.group_id)
        permissions = _restrict_permissions(permissions, _list_limits(path, sources))
    with suppress(OSError):  # Only a member may assign a group.
        os.chown(path, -1, permissions.group_id)
    losses = []
    if keep_identity:
        losses += _copy_extended_attributes(template, path)
        with suppress(OSError):  # Only the superuser may assign an owner.
            os.chown(path, permissions.owner_id, -1)
    status = path.stat()
    permissions = _transfer_permissions(permissions, status.st_uid, status.st_gid)
    special_bits = template.stat().st_mode & (stat.S_ISGID | stat.S_ISVTX)
    with suppress(OSError):  # FAT and some network shares have fixed modes, which the comparison below detects.
        _write_permissions(path, permissions, special_bits)
    actual = read_permissions(path)
    if (actual.other, actual.groups[actual.group_id]) != (permissions.other, permissions.groups[actual.group_id]):
        losses.append("permissions")
    return losses


def read_permissions(path: Path) -> Permissions:
    """Return the permissions of `path`, from its ACL if it has one, and otherwise from its mode."""
    status = path.stat()
    users = {}
    groups = {status.st_gid: status.st_mode >> 3 & ALL_PERMISSIONS}
    if ACL_ATTRIBUTE in _list_extended_attributes(path):
        mask = groups.pop(status.st_gid)  # With an ACL, the mode's group bits are the mask.
        for tag, bits, entry_id in ACL_ENTRY.iter_unpack(os.getxattr(path, ACL_ATTRIBUTE)[len(ACL_HEADER) :]):
            if tag == TAG_USER:
                users[entry_id] = bits & mask
            elif tag in (TAG_OWNING_GROUP, TAG_GROUP):
                group_id = entry_id if tag == TAG_GROUP else status.st_gid
                groups[group_id] = groups.get(group_id, 0) | bits & mask
    users[status.st_uid] = status.st_mode >> 6 & ALL_PERMISSIONS
    return Permissions(status.st_uid, status.st_gid, users, groups, status.st_mode & ALL_PERMISSIONS)


def _list_limits(path: Path, sources: Collection[Path]) -> list[Permissions]:
    """Return the permissions of `sources`, and of the directories above them that do not also protect `path`."""
    real_paths = {Path(os.path.realpath(source)) for source in sources}
    directories = {parent for source in real_paths for parent in source.parents} - set(path.resolve().parents)
    limits = []
    for limiting_path in sorted(real_paths | directories):
        try:
            permissions = read_permissions(limiting_path)
        except OSError:  # The source was moved during the run. Its permissions are unknown, so nothing is granted.
            return [Permissions(os.geteuid(), os.getegid(), {}, {}, 0)]
        if limiting_path in directories:
            permissions = _expand_bit(permissions, EXECUTE)
        elif path.is_dir():
            permissions = _expand_bit(permissions, READ)
        limits.append(permissions)
    return limits


def _expand_bit(permissions: Permissions, required_bit: int) -> Permissions:
    """Return `permissions` with every bit in each entry that has `required_bit`, and no bit in the others."""

    def expand(bits: int) -> int:
        return ALL_PERMISSIONS if bits & required_bit else 0

    return replace(
        permissions,
        users={user_id: expand(bits) for user_id, bits in permissions.users.items()},
        groups={group_id: expand(bits) for group_id, bits in permissions.groups.items()},
        other=expand(permissions.other),
    )


def _restrict_permissions(permissions: Permissions, limits: list[Permissions]) -> Permissions:
    def get_group_limit(group_id: int | None) -> int:
        return _intersect_bits(limit.get_group_bits(group_id) for limit in limits)

    # If the default group may not read the sources, their own group takes its entry, so that a team keeps its access.
    candidate_ids = dict.fromkeys([permissions.group_id, *(limit.group_id for limit in limits)])
    group_id = next((key for key in candidate_ids if get_group_limit(key) & READ), permissions.group_id)
    groups = dict(permissions.groups)
    groups[group_id] = groups.pop(permissions.group_id)
    users = {
        user_id: bits & _intersect_bits(limit.get_user_bits(user_id) for limit in limits)
        for user_id, bits in permissions.users.items()
    }
    return Permissions(
        owner_id=permissions.owner_id,
        group_id=group_id,
        users=users | {permissions.owner_id: permissions.users[permissions.owner_id]},
        groups={key: bits & get_group_limit(key) for key, bits in groups.items()},
        other=permissions.other & get_group_limit(None),
    )


def _transfer_permissions(permissions: Permissions, owner_id: int, group_id: int) -> Permissions:
    """Return `permissions` for a file of `owner_id` and `group_id`. A former owner or group keeps a named entry."""
    users = permissions.users | {owner_id: permissions.users[permissions.owner_id]}
    groups = {group_id: permissions.get_group_bits(group_id)} | permissions.groups
    return Permissions(owner_id, group_id, users, groups, permissions.other)


def _write_permissions(path: Path, permissions: Permissions, special_bits: int) -> None:
    owner_bits = permissions.users[permissions.owner_id]
    group_bits = permissions.groups[permissions.group_id]
    named_entries = [(TAG_USER, key, bits) for key, bits in permissions.users.items() if key != permissions.owner_id]
    named_entries += [(TAG_GROUP, key, bits) for key, bits in permissions.groups.items() if key != permissions.group_id]
    if ACL_ATTRIBUTE in _list_extended_attributes(path):
        os.removexattr(path, ACL_ATTRIBUTE)  # It was inherited from the directory, and chmod would activate it.
    if named_entries and sys.platform == "linux":
        mask = reduce(or_, (bits for *_, bits in named_entries), group_bits)
        bits_by_tag = {
            TAG_OWNER: owner_bits,
            TAG_OWNING_GROUP: group_bits,
            TAG_MASK: mask,
            TAG_OTHER: permissions.other,
        }
        entries = sorted(named_entries + [(tag, UNDEFINED_ID, bits) for tag, bits in bits_by_tag.items()])
        acl = ACL_HEADER + b"".join(ACL_ENTRY.pack(tag, bits, key) for tag, key, bits in entries)
        with suppress(OSError):  # On a file system with no ACLs, the named entries get no access of their own.
            os.setxattr(path, ACL_ATTRIBUTE, acl)
            group_bits = mask
    path.chmod(special_bits | owner_bits << 6 | group_bits << 3 | permissions.other)


def _copy_extended_attributes(source: Path, target: Path) -> list[str]:
    if sys.platform == "darwin":  # Python has no interface to macOS's ACLs or extended attributes.
        result = ctypes.CDLL(None).copyfile(bytes(source), bytes(target), None, COPYFILE_ACL_AND_XATTR)
        return ["access control list or extended attributes"] if result else []
    losses = []
    for name in sorted(set(_list_extended_attributes(source)) - {ACL_ATTRIBUTE}):
        try:
            os.setxattr(target, name, os.getxattr(source, name))
        except OSError:
            losses.append(f"extended attribute {name}")
    return losses


def _list_extended_attributes(path: Path) -> list[str]:
    if sys.platform == "linux":
        with suppress(OSError):  # Some file systems have none.
            return os.listxattr(path)
    return []


def _intersect_bits(bit_sets: Iterable[int]) -> int:
    return reduce(and_, bit_sets, ALL_PERMISSIONS)
