"""Checks and converts the arguments of the return functions, from NumPy or torch."""

import functools
import sys
from typing import Any

import numpy as np

from sojourn.core.errors import InputError


def runs_compiled(device: Any) -> bool:
    """Whether the numba kernels can reach tensors on this torch device."""
    return bool(device.type == "cpu")


class Columns:
    """Named arrays of one shape, (T,) or (T, N), in the form that the arithmetic needs.

    That is NumPy for the compiled kernels, or tensors left on their device (`on_device`).
    `restore` gives a result the kind, dtype and device that the caller used.
    """

    def __init__(self, numbers: dict[str, Any], flags: dict[str, Any]) -> None:
        self._torch: Any = sys.modules.get("torch")  # if it is not loaded, nothing is a tensor
        tensors = [x for x in numbers.values() if self._is_tensor(x)]
        self._device = tensors[0].device if tensors else None
        self.on_device = bool(tensors) and not runs_compiled(self._device)
        self.xp: Any = self._torch if self.on_device else np
        given = {name: self._array(name, x) for name, x in numbers.items()}
        self.shape = tuple(given["rewards"].shape)
        if len(self.shape) not in (1, 2):
            raise InputError(f"rewards must have shape (T,) or (T, N), not {self.shape}")
        self.width = self.shape[1] if len(self.shape) == 2 else 1
        self._result_dtype = self._common_dtype(tensors or list(given.values()))
        self.dtype = getattr(self.xp, "float64" if self._result_dtype.itemsize >= 8 else "float32")
        self.numbers = {name: self._like_rewards(name, x, self.dtype) for name, x in given.items()}
        self.flags = {name: self._flag(name, x) for name, x in flags.items()}

    def durations(self, durations: Any, timestamps: Any) -> Any:
        """The durations, given directly or as timestamps, or None for a clock of unit steps."""
        if timestamps is None:
            if durations is None:
                return None
            return self._like_rewards("durations", self._array("durations", durations), None)
        if durations is not None:
            raise InputError("give durations or timestamps, not both")
        clock = self._array("timestamps", timestamps)
        expected = (self.shape[0] + 1, *self.shape[1:])
        if tuple(clock.shape) != expected:
            raise InputError(
                f"timestamps has shape {tuple(clock.shape)}, but needs {expected}: "
                "one row more than rewards, for the time at which the last action ends"
            )
        # Integer clocks are subtracted exactly: nanoseconds since 1970 do not fit a float64.
        clock = self.xp.asarray(clock, dtype=self.xp.float64 if _is_float(clock) else self.xp.int64)
        return clock[1:] - clock[:-1]

    def refuse_bad_values(self, durations: Any, *, from_timestamps: bool) -> None:
        """Raise for the first number that is not finite, or duration that is negative."""
        for name, values in self.numbers.items():
            valid = self.xp.isfinite(values)
            if name == "next_values":
                valid |= self.flags["terminated"]  # never used there
            self._refuse(valid, values, f"{name}[{{}}] is {{}}; it must be finite")
        if durations is not None:
            message = "durations[{}] is {}; it must be finite, and 0 or more"
            if from_timestamps:
                message = "timestamps[{}] is followed by a step of {}; time must not go backwards"
            self._refuse(self.xp.isfinite(durations) & (durations >= 0), durations, message)

    def restore(self, result: Any) -> Any:
        result = result.reshape(self.shape)
        dtype = self._result_dtype if _is_float(result) else None
        if self._device is None:
            return np.asarray(result, dtype)
        return self._torch.as_tensor(result, dtype=dtype)

    def _refuse(self, valid: Any, values: Any, message: str) -> None:
        if not valid.all():
            index = tuple(self.xp.argwhere(~valid)[0].tolist())
            raise InputError(message.format(", ".join(map(str, index)), values[index].item()))

    def _is_tensor(self, value: Any) -> bool:
        return self._torch is not None and isinstance(value, self._torch.Tensor)

    def _array(self, name: str, value: Any) -> Any:
        if self._is_tensor(value):
            if self.on_device:
                return value.detach().to(self._device)
            return (value.float() if value.dtype == self._torch.bfloat16 else value).numpy(
                force=True
            )
        try:
            array = np.asarray(value)
        except ValueError as error:
            raise InputError(f"{name} is not an array of numbers: {error}") from None
        if array.dtype.kind not in "biuf":
            raise InputError(f"{name} must hold real numbers, not dtype {array.dtype}")
        return self._torch.tensor(array, device=self._device) if self.on_device else array

    def _common_dtype(self, arrays: list[Any]) -> Any:
        library = np if self._device is None else self._torch
        dtypes = {array.dtype for array in arrays if _is_float(array)}
        if not dtypes:
            return np.dtype(np.float64) if library is np else library.get_default_dtype()
        return functools.reduce(library.promote_types, dtypes)

    def _like_rewards(self, name: str, array: Any, dtype: Any) -> Any:
        if tuple(array.shape) != self.shape:
            raise InputError(f"{name} has shape {tuple(array.shape)}, but rewards has {self.shape}")
        return self.xp.asarray(array, dtype=dtype)

    def _flag(self, name: str, value: Any) -> Any:
        if value is None and name == "truncated":
            return self.xp.zeros(self.shape, dtype=bool, device=self.numbers["rewards"].device)
        return self._like_rewards(name, self._array(name, value), self.xp.bool)


def _is_float(array: Any) -> bool:
    dtype = array.dtype
    return bool(dtype.kind == "f" if isinstance(dtype, np.dtype) else dtype.is_floating_point)
