"""numba's disk cache, where a file that is damaged, unreadable or unwritable only costs a compilation."""

from __future__ import annotations

import pickle
import zlib
from contextlib import suppress
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.serialize import dumps


class KernelCache(FunctionCache):
    """Raises ``RuntimeError`` if no folder for it can be written."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)


class _CheckedFiles(IndexDataCacheFile):
    """Each entry holds a checksum, since damaged machine code would crash or compute wrongly.

    It holds its key too: after a failed write, or two at once, the index can point at another entry's file.
    """

    def save(self, key: Any, data: Any) -> None:
        entry = dumps((key, data))
        super().save(key, (zlib.crc32(entry), entry))

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # Unpickling damaged bytes can raise anything.
            checksum, entry = super().load(key)
            if checksum == zlib.crc32(entry):
                saved_key, data = pickle.loads(entry)
                return data if saved_key == key else None
        return None

    def _load_index(self) -> Any:
        with suppress(Exception):
            return super()._load_index()
        return {}
