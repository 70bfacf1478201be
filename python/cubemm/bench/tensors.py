"""`to_tensor` and `to_numpy` for any operand or result, MX ones included."""

from collections.abc import Callable
from typing import Any

import cubemm
from cubemm._arrays import Array, to_numpy, to_tensor


def _converted(value: Any, convert: Callable[[Array], Array]) -> Any:
    if isinstance(value, cubemm.MXTensor):
        return cubemm.MXTensor(convert(value.data), convert(value.scales), value.format, value.k)
    return convert(value)


def as_tensor(operand: Any) -> Any:
    return _converted(operand, to_tensor)


def as_array(result: Any) -> Any:
    return result if isinstance(result, cubemm.PackedWeight) else _converted(result, to_numpy)
