"""A stand-in for a GPU. It computes on the CPU, refuses what CUDA refuses, and counts what CUDA would wait for."""

import traceback
from collections import Counter
from contextlib import contextmanager
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

CARD, CPU = torch.device("meta"), torch.device("cpu")
aten = torch.ops.aten
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# These tell the host a value, or have a result whose size depends on values.
WAITING = {aten._local_scalar_dense, aten.item, aten.is_nonzero, aten.equal, aten.nonzero, aten.masked_select}
WAITING |= {aten.bincount, aten.repeat_interleave, aten._unique2, aten._linalg_check_errors, aten._linalg_eigh}


class OnCard(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        strides = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        new = cls._make_wrapper_subclass(cls, held.shape, dtype=held.dtype, device=CARD, **strides)
        new.held = held
        return new

    def __repr__(self):
        return f"OnCard({self.held})"

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise RuntimeError("A tensor outlived the card.")


def _is_card(device):
    return isinstance(device, str | torch.device) and torch.device(device) == CARD


class _Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.waits = Counter()

    @classmethod
    def _should_skip_dynamo(cls):  # or torch would import its compiler, which takes seconds
        return False

    def wait(self):
        own = [frame for frame in traceback.extract_stack() if "/probcdm/" in frame.filename.replace("\\", "/")]
        self.waits[own[-1].name if own else ""] += 1

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, kind = dict(kwargs or {}), func.overloadpacket
        tensors = [x for x in tree_leaves((args, kwargs)) if torch.is_tensor(x)]
        there = [x for x in tensors if isinstance(x, OnCard)]
        here = [x for x in tensors if not isinstance(x, OnCard) and x.ndim]
        lands = _is_card(kwargs["device"]) if kwargs.get("device") else bool(there)
        if not (lands or there):
            return func(*args, **kwargs)
        if kind in (aten._to_copy, aten.to, aten.copy_):
            if (here or not lands) and not (lands and kwargs.get("non_blocking")):
                self.wait()
        elif kind in INDEXING:
            if not isinstance(args[0], OnCard):
                raise RuntimeError("Indices on the card cannot index a tensor on the CPU.")
            if here or any(x.dtype == torch.bool for x in args[1] if x is not None):
                self.wait()
        elif there and here and not kwargs.get("device"):
            raise RuntimeError(f"{func} got tensors on two devices.")
        elif kind in WAITING:
            self.wait()
        if kwargs.get("device"):
            kwargs["device"] = CPU
        if torch.Tag.inplace_view in func.tags and isinstance(args[0], OnCard):
            with no_dispatch():  # its own shape changes too
                func(*args, **kwargs)
        known = {id(x.held): x for x in there} | {id(x): x for x in here if kind is aten.copy_}
        args, kwargs = tree_map(lambda x: x.held if isinstance(x, OnCard) else x, (args, kwargs))
        found = func(*args, **kwargs)
        if not lands:
            return found
        return tree_map(lambda x: (known[id(x)] if id(x) in known else OnCard(x)) if torch.is_tensor(x) else x, found)


class _Functions(TorchFunctionMode):
    """What torch does without an operator, or would do without data on the device that lends its name."""

    def __init__(self, operators):
        super().__init__()
        self.operators = operators

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, mine = dict(kwargs or {}), bool(args) and isinstance(args[0], OnCard)
        if func is torch.Tensor.new_tensor and mine:
            func, args, kwargs = torch.tensor, args[1:], {"dtype": args[0].dtype, "device": CARD} | kwargs
        if func in (torch.tensor, torch.as_tensor) and _is_card(kwargs.get("device")) and not torch.is_tensor(args[0]):
            return func(*args, **kwargs | {"device": CPU}).to(CARD)
        if mine and func in (torch.Tensor.to_sparse, torch.Tensor.coalesce, torch.Tensor.values):  # all stay dense
            return args[0]
        if func is torch.sparse_coo_tensor and mine:
            return func(args[0].cpu(), args[1].cpu(), *args[2:], **kwargs | {"device": CPU}).to_dense().to(CARD)
        if mine and func in (torch.Tensor.numpy, torch.Tensor.__array__):
            raise TypeError("A tensor on the card cannot become an array. Use cpu() first.")
        if mine and func in (torch.Tensor.tolist, torch.Tensor.__format__):
            return func(args[0].detach().cpu(), *args[1:])
        if mine and func in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
            args = args[0], _indices(args[1]), *(_value(args[0], x) for x in args[2:])
        return func(*args, **kwargs)


def _indices(index):
    if isinstance(index, tuple):
        return tuple(map(_indices, index))
    return torch.as_tensor(index) if isinstance(index, list) or type(index).__name__ == "ndarray" else index


def _value(target, value):
    return value if torch.is_tensor(value) else target.new_full((), value)


class _Generator(torch.Generator):
    def __new__(cls, device=CPU):
        return super().__new__(cls)


def _without_gradients(mode=True):
    """For inference mode, in which operators would reach the stand-in undivided."""
    return torch.set_grad_enabled(torch.is_grad_enabled() and not mode)


@contextmanager
def card():
    """Within it, ``CARD`` is a device. It gives the count of waits, by the package's function that made them."""
    operators = _Operators()
    with mock.patch.multiple(torch, Generator=_Generator, inference_mode=_without_gradients):  # noqa: SIM117
        with operators, _Functions(operators):
            yield operators.waits
