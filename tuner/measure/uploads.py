"""Sends given data to the device, and keeps it there for the next launch that has the same."""

from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path

from tuner.devices.protocol import LoadFile, MakeBuffer
from tuner.devices.remote.agent import RemoteCache, identity_of
from tuner.measure.context import DeviceContext, Scope
from tuner.measure.helper_kernels import whole_chunks
from tuner.support.errors import TunerError

KEPT_BYTES = 512 * 2**20
"""The most that stays on the device with no launch using it, and never over a quarter of its memory."""
_MOST_KEPT = 4096
_SHARE_OF_FREE_MEMORY = 0.75
"""The rest is for the driver's compiler, and for all else that the machine runs."""


@dataclass
class _Upload:
    handle: int
    nbytes: int
    users: int = 0


class Uploads:
    def __init__(
        self,
        context: DeviceContext,
        kept_bytes: int = KEPT_BYTES,
        shared_bytes: int | None = None,
        remote_cache: RemoteCache | None = None,
    ) -> None:
        """`shared_bytes` are free on the device's machine, if the device has no memory of its own."""
        self._context, self._remote_cache, self._shared_bytes = context, remote_cache, shared_bytes
        self._kept_bytes = min(kept_bytes, self.memory_bytes // 4)
        self._uploads: dict[Hashable, _Upload] = {}
        """The least recently used first."""

    @property
    def memory_bytes(self) -> int:
        """What measuring may use in all."""
        own, shared = self._context.device.global_memory_bytes, self._shared_bytes
        return own if shared is None else min(own, int(_SHARE_OF_FREE_MEMORY * shared))

    def buffer_with(self, contents: bytes | Path, nbytes: int, name: str, scope: Scope) -> int:
        """A buffer that nobody may change. It lasts at least as long as `scope`."""
        try:
            key = identity_of(contents), nbytes
            upload = self._uploads.pop(key, None) or self._send(key[0], contents, nbytes, name)
        except OSError as error:
            raise TunerError(f"cannot read {contents!s}: {error.strerror}") from error
        except MemoryError as error:
            raise TunerError(f"the host has no memory for the data of {name}") from error
        self._uploads[key] = upload
        upload.users += 1
        scope.callback(self._drop_user, upload)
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
        self._context.link.release(released)

    def _drop_user(self, upload: _Upload) -> None:
        upload.users -= 1
        self.shrink_to(self._kept_bytes)

    def _send(self, key: Hashable, contents: bytes | Path, nbytes: int, name: str) -> _Upload:
        size = contents.stat().st_size if isinstance(contents, Path) else len(contents)
        if size != nbytes:
            raise TunerError(
                f"{contents if isinstance(contents, Path) else name} holds {size} bytes, not {nbytes}"
            )
        if not (cached_path := self._remote_cache and self._remote_cache.find(key)):
            data = contents.read_bytes() if isinstance(contents, Path) else contents
            cached_path = self._remote_cache and self._remote_cache.put(key, data)
        link = self._context.link
        upload = _Upload(link.new_handle(), whole_chunks(nbytes))
        receipts = [link.send(MakeBuffer(upload.handle, upload.nbytes))]
        if cached_path:
            receipts.append(link.send(LoadFile(upload.handle, cached_path)))
        else:
            receipts += self._context.write(upload.handle, 0, data)
        try:
            for receipt in receipts:
                self._context.require(receipt, f"the device cannot hold {name}")
        except TunerError:
            link.release([upload.handle])
            raise
        return upload
