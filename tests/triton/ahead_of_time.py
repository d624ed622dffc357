"""Records what a launcher would run, and compiles just that for a card that is not here."""

from importlib import import_module
from typing import NamedTuple
from unittest.mock import patch

import triton
from torch.utils._python_dispatch import TorchDispatchMode
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import JITFunction, create_function_from_signature

from tests.triton.harness import moved
from torchseg_metrics import _kernels

_compiled = {}


class Launch(NamedTuple):
    kernel: JITFunction
    grid: tuple
    arguments: tuple
    options: dict

    def _bind(self, backend):
        binder = create_function_from_signature(self.kernel.signature, self.kernel.params, backend)
        return binder(*self.arguments, **self.options)

    def specialisation(self):
        """What Triton itself looks a compiled kernel up by."""
        _, types, options = self._bind(make_backend(GPUTarget("cuda", 90, 32)))
        return self.kernel.__module__, self.kernel.__name__, str(types), str(options)

    def compile(self, capability):
        key = (self.specialisation(), capability)
        if key not in _compiled:
            target = GPUTarget("cuda", capability, 32)
            backend = make_backend(target)
            options, *source = self.kernel._pack_args(backend, dict(self.options), *self._bind(backend))
            _compiled[key] = triton.compile(ASTSource(self.kernel, *source), target, vars(options))
        return _compiled[key]


class _RefuseHostData(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        assert "lift_fresh" not in str(operator), "torch.tensor(...) copies from the host"
        return operator(*args, **(kwargs or {}))


def record_launches(case, shape):
    """A case's launches on meta tensors, where anything that waits for the device raises."""
    name, launches = case.function_name, []
    family = next(module for module in vars(_kernels.plain).values() if _defines(module, name))
    launcher = getattr(import_module(family.__name__.replace(".plain.", ".cuda.")), name)
    arguments = moved(case.seeded_arguments(shape), "meta")

    def record(kernel, *arguments, grid, warmup, **options):
        launches.append(Launch(kernel, grid, arguments, options))

    with patch.object(JITFunction, "run", record), _RefuseHostData():
        launcher(*arguments)
    return launches


def _defines(module, name):
    return hasattr(module, name) and hasattr(module, "primitive")
