"""The tensors that the package gives and takes."""

from typing import Any, Protocol

from . import _native, _runtime

_CPU, _CUDA = 1, 2


class SupportsDLPack(Protocol):
    """A tensor of PyTorch, CuPy, JAX, NumPy or any other library that follows DLPack."""

    @property
    def __dlpack__(self) -> Any: ...

    @property
    def __dlpack_device__(self) -> Any: ...


class Frames:
    """One RGB frame or a batch of them, as uint8. Pass it to `torch.from_dlpack` or its like, which copies nothing.

    `indices` and `times` give the number of each frame in its video, and its start in seconds.
    """

    def __init__(self, tensor: _native.Tensor, indices: tuple[int, ...], times: tuple[float, ...]) -> None:
        self._tensor = tensor
        self.indices = indices
        self.times = times

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._tensor.shape)

    @property
    def device(self) -> str:
        return "cpu" if self._tensor.gpu is None else f"cuda:{self._tensor.gpu}"

    def __repr__(self) -> str:
        return f"<Frames {self.shape} on {self.device}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """Without this, `numpy.asarray` would wrap the object itself in an array."""
        import numpy

        if self._tensor.gpu is not None:
            raise TypeError(f'the frames are on {self.device}. Copy them with numpy.from_dlpack(frames, device="cpu")')
        pixels = numpy.from_dlpack(self)
        return pixels.astype(dtype or pixels.dtype, copy=bool(copy))

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_CPU, 0) if self._tensor.gpu is None else (_CUDA, self._tensor.gpu)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        # The frames are finished, so the consumer's stream has nothing to wait for.
        moves = dl_device is not None and tuple(dl_device) != self.__dlpack_device__()
        if moves and (dl_device is None or dl_device[0] != _CPU or copy is False):
            raise BufferError(f"the frames are on {self.device}, and can only be copied from there to the CPU")
        tensor = self._tensor
        if moves or copy:
            with _runtime.working_on(repr(self)):
                tensor = tensor.copy(moves)
        return tensor.capsule(max_version is not None and max_version[0] >= 1, tensor is not self._tensor)
