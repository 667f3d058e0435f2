"""File access on Windows, with the functions of `posix_access`. Python has no interface to security descriptors."""

import sys

assert sys.platform == "win32"  # This makes mypy skip the module on other systems.

import ctypes
import msvcrt
import os
from collections.abc import Collection
from ctypes import wintypes
from pathlib import Path

from elan_isl.storage.security_descriptors import build_descriptor, parse_dacl, restrict_descriptor

GENERIC_WRITE = 0x40000000
FILE_READ_ATTRIBUTES = 0x80
FILE_SHARE_ALL = 7
CREATE_NEW, OPEN_EXISTING = 1, 3
FILE_ATTRIBUTE_NORMAL = 0x80
DACL_SECURITY_INFORMATION = 4
MAX_DESCRIPTOR_BYTES = 2**16 + 20  # An ACL has a 16-bit size.
UNSUPPORTED_ERRORS = (1, 50)  # ERROR_INVALID_FUNCTION and ERROR_NOT_SUPPORTED.
NULL_DACL_DESCRIPTOR = bytes.fromhex("01000480") + bytes(16)
CURRENT_PROCESS_TOKEN = wintypes.HANDLE(-4)
TOKEN_USER = 1
FILE_BASIC_INFO = 0
CHANGE_TIME_INDEX = 3

kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
advapi32 = ctypes.WinDLL("advapi32", use_last_error=True)
kernel32.CreateFileW.restype = ctypes.c_ssize_t


def create_private_file(path: Path) -> int:
    """Create `path`, and return a descriptor to write to. Nobody else can open the file until that is closed."""
    return msvcrt.open_osfhandle(_open_handle(path, GENERIC_WRITE, 0, CREATE_NEW), os.O_WRONLY | os.O_NOINHERIT)


def get_change_time(path: Path) -> int:
    """Return the time of the last change to the content or metadata of `path`. Here st_ctime is the creation time."""
    handle = wintypes.HANDLE(_open_handle(path, FILE_READ_ATTRIBUTES, FILE_SHARE_ALL, OPEN_EXISTING))
    information = (ctypes.c_int64 * 5)()  # It stays zero on a file system that has no such time.
    kernel32.GetFileInformationByHandleEx(handle, FILE_BASIC_INFO, information, ctypes.sizeof(information))
    kernel32.CloseHandle(handle)
    return information[CHANGE_TIME_INDEX]


def set_access(path: Path, template: Path, sources: Collection[Path], keep_identity: bool) -> list[str]:
    """Give `path` the DACL of `template`, less what any of `sources` denies, and return what could not be set.

    The directories above `sources` are no limit, since Windows lets every user traverse them. `keep_identity` has
    no effect, since assigning an owner needs a privilege.
    """
    if path.is_dir():
        return []  # A directory keeps the entries that it inherits and passes on.
    descriptor = _read_descriptor(template)
    if sources:
        source_descriptors = list(dict.fromkeys(map(_read_descriptor, sources)))
        descriptor = restrict_descriptor(descriptor, source_descriptors, _get_user_sid())
    if parse_dacl(descriptor) == parse_dacl(_read_descriptor(path)):
        return []
    is_set = advapi32.SetFileSecurityW(str(path), DACL_SECURITY_INFORMATION, descriptor)
    return [] if is_set else ["access control list"]


def _open_handle(path: Path, access: int, share_mode: int, disposition: int) -> int:
    handle: int = kernel32.CreateFileW(str(path), access, share_mode, None, disposition, FILE_ATTRIBUTE_NORMAL, None)
    if handle == -1:
        raise ctypes.WinError(ctypes.get_last_error())
    return handle


def _read_descriptor(path: Path) -> bytes:
    """Return the security descriptor of `path`, or one that grants nothing if it cannot be read."""
    buffer = ctypes.create_string_buffer(MAX_DESCRIPTOR_BYTES)
    size = wintypes.DWORD()
    if advapi32.GetFileSecurityW(str(path), DACL_SECURITY_INFORMATION, buffer, len(buffer), ctypes.byref(size)):
        return buffer.raw
    if ctypes.get_last_error() in UNSUPPORTED_ERRORS:
        return NULL_DACL_DESCRIPTOR
    return restrict_descriptor(NULL_DACL_DESCRIPTOR, [build_descriptor([])], _get_user_sid())


def _get_user_sid() -> bytes:
    token_user = (ctypes.c_void_p * 32)()  # Its first field points to the SID, which follows in the same buffer.
    size = wintypes.DWORD()
    arguments = (CURRENT_PROCESS_TOKEN, TOKEN_USER, token_user, ctypes.sizeof(token_user), ctypes.byref(size))
    if not advapi32.GetTokenInformation(*arguments):
        raise ctypes.WinError(ctypes.get_last_error())
    sid = ctypes.c_void_p(token_user[0])
    return ctypes.string_at(sid, advapi32.GetLengthSid(sid))
