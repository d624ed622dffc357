"""Makes Triton's interpreter refuse what would be a stray access or a race on a card.

The interpreter runs programs one by one and their threads in step, so by itself it shows neither.
"""

import numpy as np
import torch
from triton.runtime import interpreter

LOAD, STORE, ATOMIC = range(3)
NOBODY, SEVERAL = -1, -2
NAMES = ("load", "store", "atomic")
# What another program of the launch may not have done to an element.
CLASHES = {LOAD: (STORE, ATOMIC), STORE: (LOAD, STORE, ATOMIC), ATOMIC: (LOAD, STORE)}


class Buffer:
    """One storage, and which program has touched each of its bytes in each way."""

    def __init__(self, storage):
        self.start, self.size = storage.data_ptr(), storage.nbytes()
        self.users = np.full((3, self.size), NOBODY, np.int32)
        self.stored_in_phase = np.full(self.size, NOBODY, np.int32)

    def touch(self, kind, offsets, program, phase):
        for other in CLASHES[kind]:
            users = self.users[other, offsets]
            assert ((users == NOBODY) | (users == program)).all(), f"{NAMES[kind]} races with {NAMES[other]}"
        if kind == STORE:
            self.stored_in_phase[offsets] = phase
        else:
            assert (self.stored_in_phase[offsets] != phase).all(), f"{NAMES[kind]} of a store, no barrier"
        users = self.users[kind, offsets]
        self.users[kind, offsets] = np.where((users == NOBODY) | (users == program), program, SEVERAL)


class Watch:
    def __init__(self):
        self.buffers, self.program, self.phase = [], 0, 0

    def begin_launch(self, arguments, options):
        tensors = [value for value in (*arguments, *options.values()) if isinstance(value, torch.Tensor)]
        storages = {tensor.untyped_storage().data_ptr(): tensor.untyped_storage() for tensor in tensors}
        self.buffers = [Buffer(storage) for storage in storages.values()]

    def begin_program(self, *index):
        self.program += 1
        self.barrier()

    def barrier(self):
        self.phase += 1

    def touch(self, kind, pointers, mask):
        addresses = pointers.data[np.broadcast_to(mask.data, pointers.data.shape).astype(bool)].astype(np.int64)
        if addresses.size:
            low, high = addresses.min(), addresses.max()
            owners = [held for held in self.buffers if held.start <= low and high < held.start + held.size]
            assert owners, f"{NAMES[kind]} out of bounds"
            owners[0].touch(kind, addresses - owners[0].start, self.program, self.phase)


def _before(owner, name, hook):
    method = getattr(owner, name)

    def watched(self, *arguments):
        hook(*arguments)
        return method(self, *arguments)

    setattr(owner, name, watched)


def watch_memory():
    watch, builder = Watch(), interpreter.InterpreterBuilder
    _before(interpreter.GridExecutor, "_init_args_hst", watch.begin_launch)
    _before(builder, "set_grid_idx", watch.begin_program)
    _before(builder, "create_barrier", watch.barrier)
    _before(builder, "create_masked_load", lambda at, mask, *_: watch.touch(LOAD, at, mask))
    _before(builder, "create_masked_store", lambda at, value, mask, *_: watch.touch(STORE, at, mask))
    _before(builder, "create_atomic_rmw", lambda op, at, value, mask, *_: watch.touch(ATOMIC, at, mask))
