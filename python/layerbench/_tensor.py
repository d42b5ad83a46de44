"""DLPack, both ways."""

import ctypes
import math
from typing import Any

from . import _abi

# A capsule keeps only the address of its name.
_PLAIN, _VERSIONED = b"dltensor", b"dltensor_versioned"
_DEFAULT_STREAM, _NO_STREAM = 1, -1

# A consumer reads the deleter in these whenever its array goes, which can be long after the case. So they are used
# again, and never freed.
_spare: list[tuple[_abi.Managed, _abi.ManagedVersioned]] = []
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_spare))  # not even as the interpreter ends


class Tensor:
    """A dense row-major matrix in layerbench's memory, which lasts as long as its case.

    Give it to `torch.from_dlpack`, `cupy.from_dlpack` or the like: nothing is copied.
    """

    def __init__(self, name: str, tensor: _abi.DLTensor, stream: int) -> None:
        self.name = name
        self.shape: tuple[int, int] = tensor.shape[0], tensor.shape[1]
        self.dtype = _abi.TYPES[tensor.code, tensor.bits]
        self.address: int = tensor.data
        self.nbytes: int = math.prod(self.shape) * tensor.bits // 8
        self._stream = stream
        self._device: tuple[int, int] = tensor.device_type, tensor.device_id
        self._plain, self._versioned = _spare.pop() if _spare else (_abi.Managed(), _abi.ManagedVersioned(major=1))
        self._plain.tensor = self._versioned.tensor = tensor
        self._plain.deleter = self._versioned.deleter = ctypes.cast(_abi.library().layerbench_keep, ctypes.c_void_p)
        self._is_freed = self._orders_streams = False

    def __repr__(self) -> str:
        return f"<layerbench.Tensor {self.name}, {self.shape[0]} x {self.shape[1]} {self.dtype}>"

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if self._is_freed or copy or dl_device not in (None, self._device):
            raise BufferError(f"{self.name} can be had only where it is, uncopied, and while its case runs")
        if self._stream and stream not in (self._stream, _NO_STREAM):
            self._orders_streams = True
            streams = ctypes.c_void_p(self._stream), ctypes.c_void_p(stream or _DEFAULT_STREAM)
            if not _abi.library().layerbench_order_streams(*streams):
                raise BufferError(f"the stream {stream} can't wait for layerbench's")
        if max_version is not None and max_version[0] >= 1:
            return _abi.new_capsule(ctypes.addressof(self._versioned), _VERSIONED, None)
        return _abi.new_capsule(ctypes.addressof(self._plain), _PLAIN, None)

    def _free(self) -> None:
        self._is_freed = True
        _spare.append((self._plain, self._versioned))

    def _address_of(self, result: Any) -> tuple[int, object]:
        """Of an array that is to stand for this output, and what keeps it there. Our stream waits for it."""
        if not hasattr(result, "__dlpack__"):
            raise TypeError(f"it has no parameter {self.name}, so it must return that, and not {type(result).__name__}")
        capsule = result.__dlpack__(stream=self._stream) if self._stream else result.__dlpack__()
        found = _abi.DLTensor.from_address(_abi.capsule_pointer(capsule, _PLAIN))
        shape = found.shape[: found.ndim]
        dtype = _abi.TYPES.get((found.code, found.bits), f"a type of {found.bits} bits")
        if (math.prod(shape), dtype, found.device_type) != (math.prod(self.shape), self.dtype, self._device[0]):
            raise TypeError(f"it returned {shape} of {dtype} for {self!r}; size, type and device must agree")
        dense = (math.prod(shape[axis + 1 :]) for axis in range(found.ndim))
        if found.strides and any(
            n > 1 and s != found.strides[i] for i, (n, s) in enumerate(zip(shape, dense, strict=True))
        ):
            raise TypeError(f"the {self.name} that it returned is not contiguous")
        return found.data + found.byte_offset, capsule
