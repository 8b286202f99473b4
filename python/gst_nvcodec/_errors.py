"""The package's exception and warning."""

from typing import NoReturn


class VideoError(Exception):
    """A video cannot be read or written. `name` is its path, or says what else it is."""

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(name, cause)
        self.name = name
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.name}: {self.cause}"

    # `read_clips` puts an error in the place of a clip. Whoever takes it for a tensor gets that error.
    def __dlpack__(self, **_options: object) -> NoReturn:
        raise self

    def __dlpack_device__(self) -> NoReturn:
        raise self


class NoGpuWarning(RuntimeWarning):
    """Work that a GPU was meant to do runs on the CPU."""
