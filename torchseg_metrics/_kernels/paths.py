"""Which code scores on which device, and the check that a card's Triton kernels have to pass first."""

import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from importlib.util import find_spec
from typing import Literal

import torch
from torch import Tensor

Path = Literal["numba", "triton", "torch", "reference"]
Trial = Callable[[], Sequence[Tensor]]

DISAGREE = "its kernels disagree with plain torch"
_MIN_CAPABILITY = 7, 0
_FORCED: ContextVar[Path | None] = ContextVar("torchseg_metrics_backend", default=None)
_obstacles: dict[torch.device, str | None] = {}
_passed: set[tuple[torch.device, Hashable]] = set()
_owed: dict[tuple[torch.device, Hashable], Trial] = {}


@contextmanager
def _forced(path: Path | None) -> Iterator[None]:
    token = _FORCED.set(path)
    try:
        yield
    finally:
        _FORCED.reset(token)


@contextmanager
def backend(name: Literal["auto", "torch", "triton"]) -> Iterator[None]:
    """Choose the kernels that run inside a `with` block.

    Args:
        name: "auto" takes numba on the CPU and, once they pass a check, Triton's kernels on CUDA. "torch" forces
            plain torch. "triton" forces Triton, unchecked.

    Examples:
        >>> import torch, torchseg_metrics
        >>> with torchseg_metrics.backend("torch"):
        ...     torchseg_metrics.functional.iou(torch.tensor([[1, 1]]), torch.tensor([[0, 1]]))
        tensor([0.5000])
    """
    if name not in ("auto", "torch", "triton"):
        raise ValueError(f"backend must be 'auto', 'torch' or 'triton', got {name!r}.")
    with _forced(None if name == "auto" else name):
        yield


def is_card(device: torch.device) -> bool:
    """Whether Triton's kernels are meant for this device."""
    return device.type == "cuda"


def is_capturing(device: torch.device) -> bool:
    """Whether work on this device now goes into a CUDA graph."""
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def path(device: torch.device) -> Path:
    """The version of the primitives that runs on this device now."""
    if forced := _FORCED.get():
        return forced
    if is_card(device):
        return "torch" if triton_obstacle(device) else "triton"
    return "numba" if device.type == "cpu" else "torch"


def prefers_host(device: torch.device) -> bool:
    """Whether all but the leanest work is better done on the CPU, as the device has no tuned kernels."""
    return path(device) == "torch" and not _FORCED.get() and device.type != "meta"


def triton_obstacle(device: torch.device) -> str | None:
    """Why Triton is not used on this card, as far as is known by now."""
    if device not in _obstacles:
        if find_spec("triton") is None:
            _obstacles[device] = "Triton is not installed"
        elif reason := _cannot_start(device):
            _give_up(device, reason)
        else:
            _obstacles[device] = None
    return _obstacles[device]


def _cannot_start(device: torch.device) -> str | None:
    # Asked first, because compiling for an older card may end the process.
    if (capability := torch.cuda.get_device_capability(device)) < _MIN_CAPABILITY:
        return "Triton needs a card of sm_{}{} or later, and this is sm_{}{}".format(*_MIN_CAPABILITY, *capability)
    try:
        import_module("triton").runtime.driver.active.get_current_target()  # Builds Triton's C helper.
    except Exception as error:
        return _build_failure(error)
    return None


def _build_failure(error: Exception) -> str:
    last_line = str(error).strip().rpartition("\n")[2][:300]
    return (
        f"Triton cannot build or run its kernels ({type(error).__name__}: {last_line}). "
        "It needs a C compiler, Python's headers and a writable cache folder"
    )


def _give_up(device: torch.device, reason: str) -> None:
    _obstacles[device] = reason
    warnings.warn(
        f"torchseg_metrics does not use Triton on {device}: {reason}. Scores stay right, but updates are slower, and "
        "most wait for the device. `torchseg-metrics check` tests the card.",
        RuntimeWarning,
        stacklevel=2,
    )


def verify(device: torch.device, subject: Hashable, trial: Trial) -> None:
    """Before Triton first serves a ``subject`` on a card, run ``trial`` with it and with the reference.

    If it fails or disagrees, the card does without Triton from then on. A graph capture cannot wait for the
    answer, so the trial is then owed until ``settle`` or the next call outside one.
    """
    if not is_card(device) or (device, subject) in _passed or _FORCED.get() or triton_obstacle(device):
        return
    if is_capturing(device):
        _owed[device, subject] = trial
    elif (device, subject) in _owed:
        settle()
    elif reason := _failure(trial):
        _give_up(device, reason)
    else:
        _passed.add((device, subject))


def settle() -> None:
    """Run the trials that captures put off. A graph cannot change its kernels, so a failure is an error."""
    for key, trial in list(_owed.items()):
        if reason := _failure(trial):
            _obstacles[key[0]] = reason
            raise RuntimeError(f"A CUDA graph holds kernels that fail on {key[0]}: {reason}. Score without the graph.")
        _passed.add(key)
        _owed.pop(key, None)


def _failure(trial: Trial) -> str | None:
    with _forced("reference"):
        expected = [values.cpu().double() for values in trial()]
    try:
        with _forced("triton"):
            actual = [values.cpu().double() for values in trial()]
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        return _build_failure(error)
    for ours, theirs in zip(actual, expected, strict=True):
        differs = ~torch.isclose(ours, theirs, rtol=1e-6, atol=1e-9, equal_nan=True)
        if differs.any():
            found, wanted = ours[differs][0].item(), theirs[differs][0].item()
            return f"{DISAGREE} on a built-in batch, giving {found:g} for {wanted:g}"
    return None
