"""The same values in awkward memory."""

import ctypes
import mmap

import numpy as np

import cubemm

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_MAP_NORESERVE = 0x4000


def _place(array, memory, offset, strides=None):
    placed = np.ndarray(array.shape, array.dtype, memory, offset, strides)
    placed[...] = array
    return placed


def _guarded(array, at_end):
    page = mmap.PAGESIZE
    room = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    memory[:] = 0xFF
    for guard in (0, page + room):
        assert _libc.mprotect(memory.ctypes.data + guard, page, 0) == 0
    return _place(array, memory, page + at_end * (room - array.nbytes))


def after_a_guard_page(array):
    return _guarded(array, at_end=False)


def before_a_guard_page(array):
    return _guarded(array, at_end=True)


def with_a_huge_stride(array, axis):
    """Steps past 2^31 bytes along `axis`, on a mapping whose untouched pages cost nothing."""
    step = 2**31 + 64
    others = np.moveaxis(array, axis, 0)[0].copy()
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
    memory = mmap.mmap(-1, step * array.shape[axis], flags)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    strides = list(others.strides)
    strides.insert(axis % array.ndim, step)
    return _place(array, memory, 0, strides)


def huge_first_stride(array):
    return with_a_huge_stride(array, 0)


def repeated_along(array, axis):
    """Other values: the first slice along `axis`, behind a stride of zero."""
    return np.broadcast_to(array.take([0], axis), array.shape)


def _poison(nbytes):
    """NaN in every float type and as a scale."""
    return np.full(nbytes, 0xFF, np.uint8)


def unaligned(array):
    return _place(array, _poison(array.nbytes + 1), 1)


def odd_strides(array):
    """Strides that are no multiple of the element's size, as in a packed record."""
    strides, reach = [], array.itemsize
    for extent in reversed(array.shape):
        strides.insert(0, reach + 1)
        reach = (reach + 1) * max(extent, 1)
    return _place(array, _poison(reach), 0, strides)


def padded(array):
    shape = [extent + 3 for extent in array.shape]
    frame = _poison(int(np.prod(shape)) * array.itemsize).view(array.dtype).reshape(shape)
    inner = frame[tuple(slice(1, -2) for _ in shape)]
    inner[...] = array
    return inner


def every_other(array):
    return np.stack([array, array[..., ::-1]], -1)[..., 0]


def backwards(array):
    return np.flip(np.flip(array).copy())


def rows_backwards(array):
    return array[::-1].copy()[::-1]


def column_major(array):
    return np.asfortranarray(array)


def read_only(array):
    """On pages that really refuse a write."""
    placed = after_a_guard_page(array)
    assert _libc.mprotect(placed.ctypes.data, placed.nbytes, mmap.PROT_READ) == 0
    placed.flags.writeable = False
    return placed


def byte_swapped(array):
    return array.astype(array.dtype.newbyteorder()) if array.dtype.kind in "fi" else array


WRITABLE = [
    after_a_guard_page,
    before_a_guard_page,
    unaligned,
    odd_strides,
    padded,
    every_other,
    backwards,
    rows_backwards,
    column_major,
]
INPUT_ONLY = [read_only, byte_swapped]
READABLE = WRITABLE + INPUT_ONLY


def lay_out(layout, operand):
    if isinstance(operand, cubemm.MXTensor):
        data, scales = layout(operand.data), layout(operand.scales)
        return cubemm.MXTensor(data, scales, operand.format, operand.k)
    if isinstance(operand, cubemm.GGUFTensor):
        return cubemm.GGUFTensor(layout(operand.data), operand.format)
    return layout(operand)
