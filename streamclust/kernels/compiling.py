"""Compilation and caching of kernels.

A kernel is recompiled after a change to this package, to its own file, to a global number that it uses, or to any of
these for a kernel that it calls. An array from another file is not tracked, so pass that as an argument.

This overrides private parts of numba's cache, so pyproject.toml pins numba's minor version. With `cache=True` alone, a
kernel goes stale when another file changes, an empty index file fails every start, and the import fails if no directory
is writable. The overrides that only save time or memory state their measurements, of `warm_up` on x86-64.
"""

import hashlib
import io
import logging
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from numbers import Number
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite.binding import parse_bitcode
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.dispatcher import Dispatcher
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE_HASH = hashlib.sha256(b"".join(p.read_bytes() for p in sorted(Path(__file__).parent.glob("*.py")))).hexdigest()
_CHECKSUM_BYTES = 4
_CACHE_DIR_HINT = "set NUMBA_CACHE_DIR to another directory"
_compile_callbacks: list[Callable[[], object]] = []


@cache
def _warn_once(message: str) -> None:
    """Log each `message` once, not once per kernel."""
    logging.getLogger("streamclust").warning("streamclust: %s", message)


class _ChecksummedCacheFile(IndexDataCacheFile):
    """numba's cache files, each with a trailing checksum. Without one, corrupt machine code would load and run."""

    @contextmanager
    def _open_for_write(self, filepath: str) -> Iterator[io.BytesIO]:
        yield (contents := io.BytesIO())
        with super()._open_for_write(filepath) as file:
            file.write(contents.getvalue() + _compute_checksum(contents.getvalue()))

    def _load_index(self) -> Any:
        return super()._load_index() if self._is_intact(self._index_path) else {}

    def _load_data(self, name: str) -> Any:
        return super()._load_data(name) if self._is_intact(self._data_path(name)) else None

    def _is_intact(self, path: str) -> bool:
        try:
            data = Path(path).read_bytes()
        except FileNotFoundError:
            return False
        except OSError as error:
            _warn_once(
                f"cannot read the compiled kernels, so they are compiled again: {error.strerror}; {_CACHE_DIR_HINT}"
            )
            return False
        if not (intact := data[-_CHECKSUM_BYTES:] == _compute_checksum(data[:-_CHECKSUM_BYTES])):
            _warn_once("a compiled kernel's file was damaged, so it is compiled again")
        return intact


def _compute_checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(_CHECKSUM_BYTES)


@cache
def _hash_dependencies(function: Callable[..., Any]) -> bytes:
    """Return a hash of all that is compiled into a kernel: its file, and the global numbers and kernels it uses."""
    digest = hashlib.sha256(Path(function.__code__.co_filename).read_bytes())
    for dependency in map(function.__globals__.get, function.__code__.co_names):
        if isinstance(dependency, Dispatcher):
            digest.update(_hash_dependencies(dependency.py_func))
        elif isinstance(dependency, Number):
            digest.update(f"{dependency!r},".encode())
    return digest.digest()


def _compress_llvm_module(library: Any) -> None:
    """Store as bitcode the LLVM module that a loaded kernel keeps for uncompiled callers. This saves 8 MB."""
    library._get_module_for_linking = partial(parse_bitcode, library._shared_module.as_bitcode())
    library._shared_module = None


class _KernelCache(FunctionCache):
    """numba's cache, except that a damaged or full one costs a compilation and a warning. Other faults are raised."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # A distinct file name keeps files without a checksum from being reported as damaged.
        name = f"{self._impl.filename_base}.crc"
        self._cache_file = _ChecksummedCacheFile(self._cache_path, name, self._impl.locator.get_source_stamp())

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        return super()._index_key(sig, codegen), _PACKAGE_HASH, _hash_dependencies(self._py_func)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # numba's own loader first imports all its implementations: 0.97 s of CPU time and 165 MB, against 0.70 s and
        # 139 MB.
        rtsys.initialize(target_context)
        if (compiled := self._load_overload(sig, target_context)) is not None:
            _compress_llvm_module(compiled.library)
            return compiled
        while _compile_callbacks:
            _compile_callbacks.pop()()
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except OSError as error:
            _warn_once(
                f"cannot save the compiled kernels, so every start compiles them: {error.strerror}; {_CACHE_DIR_HINT}"
            )


def kernel(function: Function) -> Function:
    """Compile on first call, without the GIL. Sums may be reordered, but NaN and infinity keep their meaning."""
    compiled = numba.njit(
        nogil=True, fastmath={"reassoc", "contract", "nsz"}, error_model="numpy", no_cfunc_wrapper=True
    )(function)
    try:
        compiled._cache = _KernelCache(function)
    except RuntimeError as error:
        if "no locator available" not in str(error):  # No directory is writable: compile at each start.
            raise
    return cast(Function, compiled)


def on_first_compile(callback: Callable[[], object]) -> None:
    """Call `callback` once, when a kernel is not in the cache and has to be compiled."""
    _compile_callbacks.append(callback)
