"""Sends given data to the device, and keeps it there for the next launch that has the same."""

import hashlib
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path

from tuner.devices.protocol import MakeBuffer
from tuner.measure.instruments import whole_chunks
from tuner.measure.rig import Rig, Scope
from tuner.support.errors import TunerError

KEPT_BYTES = 512 * 2**20
"""The most that stays on the device with no launch using it, and never over a quarter of its memory."""
_MOST_KEPT = 4096


@dataclass
class _Upload:
    handle: int
    nbytes: int
    users: int = 0


class Uploads:
    def __init__(self, rig: Rig, kept_bytes: int = KEPT_BYTES) -> None:
        self._rig = rig
        self._kept_bytes = min(kept_bytes, rig.device.global_memory_bytes // 4)
        self._uploads: dict[Hashable, _Upload] = {}
        """The least recently used first."""

    def buffer_with(self, contents: bytes | Path, nbytes: int, name: str, scope: Scope) -> int:
        """A buffer that nobody may change. It lasts at least as long as `scope`."""
        try:
            key = _identity(contents), nbytes
            upload = self._uploads.pop(key, None) or self._send(contents, nbytes, name)
        except OSError as error:
            raise TunerError(f"cannot read {contents!s}: {error.strerror}") from error
        except MemoryError as error:
            raise TunerError(f"the host has no memory for the data of {name}") from error
        self._uploads[key] = upload
        upload.users += 1
        scope.callback(self._let_go, upload)
        return upload.handle

    def shrink_to(self, idle_bytes: int) -> None:
        """Release unused data, the oldest first, until no more than this is left."""
        idle = [(key, upload) for key, upload in self._uploads.items() if not upload.users]
        excess, released = sum(upload.nbytes for _, upload in idle) - idle_bytes, []
        for key, upload in idle:
            if excess <= 0 and len(self._uploads) <= _MOST_KEPT:
                break
            excess -= upload.nbytes
            released.append(self._uploads.pop(key).handle)
        self._rig.link.release(released)

    def _let_go(self, upload: _Upload) -> None:
        upload.users -= 1
        self.shrink_to(self._kept_bytes)

    def _send(self, contents: bytes | Path, nbytes: int, name: str) -> _Upload:
        data = contents.read_bytes() if isinstance(contents, Path) else contents
        if len(data) != nbytes:
            origin = contents if isinstance(contents, Path) else name
            raise TunerError(f"{origin} holds {len(data)} bytes, not {nbytes}")
        link = self._rig.link
        upload = _Upload(link.new_handle(), whole_chunks(nbytes))
        receipts = [link.send(MakeBuffer(upload.handle, upload.nbytes))]
        receipts += self._rig.write(upload.handle, 0, data)
        try:
            for receipt in receipts:
                self._rig.require(receipt, f"the device cannot hold {name}")
        except TunerError:
            link.release([upload.handle])
            raise
        return upload


def _identity(contents: bytes | Path) -> Hashable:
    if isinstance(contents, Path):
        status = contents.stat()
        return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return hashlib.sha256(contents).digest()
