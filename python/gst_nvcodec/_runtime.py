"""Starts GStreamer on first use, and chooses devices."""

import os
import re
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from . import _native
from ._bundle import PLUGINS
from ._errors import NoGpuWarning, VideoError

# The other plugins in the wheel are for the command. Our own elements are linked into the native module.
_PLUGINS = "coreelements app typefindfunctions isomp4 matroska videoparsersbad libav vpx openh264"
_PLUGINS += " audioconvert audioresample"
# With these, GStreamer neither scans for plugins nor touches the cache of the system's GStreamer.
_ENVIRONMENT = {"GST_REGISTRY_DISABLE": "yes", "GST_NVCODEC_UPSTREAM": "off", "GST_TRACERS": ""}
_FORKED = (
    "this process was forked from one that had already used {}, whose threads and GPU do not survive a fork. "
    'Start workers with "spawn", as in DataLoader(..., multiprocessing_context="spawn")'
)


@dataclass
class _State:
    process: int | None = None
    gpus: int | None = None
    why_no_gpu: str = ""
    has_warned: bool = False


_state = _State()
_lock = threading.Lock()


def check_process() -> None:
    if _state.process not in (None, os.getpid()):
        raise RuntimeError(_FORKED.format("gst_nvcodec"))


def count_gpus() -> int:
    """Starts GStreamer, if this is the first call."""
    check_process()
    with _lock:
        if _state.gpus is None:
            _state.process = os.getpid()
            _state.gpus = _start()
        return _state.gpus


def _start() -> int:
    gpus = 0
    try:
        gpus = _native.count_gpus()
    except _native.NativeError as error:
        _state.why_no_gpu = str(error)
    # The driver's answer in the child of a process that had used it.
    if "CUDA_ERROR_NOT_INITIALIZED" in _state.why_no_gpu:
        raise RuntimeError(_FORKED.format("CUDA"))
    before = {name: os.environ.get(name) for name in _ENVIRONMENT}
    os.environ.update(_ENVIRONMENT)
    try:
        _native.initialise([PLUGINS / f"libgst{name}.so" for name in _PLUGINS.split()])
    except _native.NativeError as error:
        raise RuntimeError(f"the package's GStreamer does not start: {error}. Install the wheel again") from None
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
    return gpus


def choose_gpu(device: object) -> int | None:
    """The number of the GPU that `device` names, or None for the CPU. The default is GPU 0 if there is one."""
    named = re.fullmatch(r"cpu|cuda(?::(\d+))?", "cuda" if device is None else str(device))
    if not named:
        raise ValueError(f'device must be "cpu", "cuda" or such as "cuda:1", not {device!r}')
    gpus = count_gpus()
    if named[0] == "cpu":
        return None
    number = int(named[1] or 0)
    if number < gpus:
        return number
    if gpus:
        raise ValueError(f"there is no {device}, as the last GPU is cuda:{gpus - 1}")
    if device is not None or os.environ.get("GST_NVCODEC_FALLBACK", "").lower() == "off":
        raise RuntimeError(f"cuda:{number} cannot be used: {_state.why_no_gpu}")
    with _lock:
        is_first, _state.has_warned = not _state.has_warned, True
    if is_first:
        _warn(f"gst_nvcodec runs on the CPU, and gives tensors there: {_state.why_no_gpu}")
    return None


def _warn(text: str) -> None:
    """Attributes the warning to the caller of the package."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in (__package__, "contextlib"):
        level, frame = level + 1, frame.f_back
    warnings.warn(text, NoGpuWarning, stacklevel=level)


@contextmanager
def working_on(name: str) -> Iterator[None]:
    """Surrounds native calls. It adds `name` to their errors, and passes on the elements' warnings."""
    check_process()
    try:
        yield
    except _native.NativeError as error:
        raise VideoError(name, str(error)) from None
    # Without a GPU, they all repeat the one warning that has been given.
    for text in _native.take_warnings():
        if _state.gpus:
            _warn(text)
