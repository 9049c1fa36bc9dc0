"""What a compiled module is written with. `docs/development.md` explains how it is compiled.

The definitions here say what each name means, and let such a module run as plain Python. Compiled,
an `int` has 64 bits and overflows silently, a `Record` is a C struct, and an `Array` is one block
of memory whose every index is checked.
"""

from collections.abc import Callable
from contextlib import nullcontext
from copy import deepcopy
from typing import Any, ClassVar, Generic, Self, TypeAlias, TypeVar, get_args

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

Wide = int  # 128 bits. `Wide(a) * b` cannot overflow, and `int(wide)` goes back to 64
Numbers: TypeAlias = NDArray[np.int64]
Records: TypeAlias = NDArray[np.void]  # with the `dtype` of a Record


def kernel(function: F) -> F:
    """Compile a function that uses only numbers, records and arrays, so it needs no GIL."""
    return function


def compiled(definition: F) -> F:
    """Compile a class with fixed attributes, or a function that also uses Python objects."""
    return definition


def gil_released() -> nullcontext[None]:
    """Let other threads run during a block that only calls kernels."""
    return nullcontext()


class Record:
    """Named integers, all zero at first. A field `Annotated[list[int], 24]` holds 24 of them.

    `Annotated[Wide, "wide"]` is stored as two: the low 64 bits, then the high ones.
    """

    dtype: ClassVar[np.dtype[np.void]]

    def __init_subclass__(cls) -> None:
        shapes = {name: get_args(kind)[1:] for name, kind in cls.__annotations__.items()}
        cls.dtype = np.dtype(
            [(name, "<i8", (2,) if shape == ("wide",) else shape) for name, shape in shapes.items()]
        )

    @classmethod
    def none(cls) -> Records:
        return np.empty(0, cls.dtype)

    @classmethod
    def _from_numpy(cls, stored: np.void) -> Self:
        record = cls()
        for name, kind in cls.__annotations__.items():
            value = stored[name].tolist()
            is_wide = "wide" in get_args(kind)
            setattr(record, name, (value[1] << 64) + value[0] % 2**64 if is_wide else value)
        return record

    def _to_numpy(self) -> tuple[Any, ...]:
        return tuple(
            np.frombuffer(value.to_bytes(16, "little", signed=True), "<i8")
            if "wide" in get_args(kind)
            else value
            for kind, value in zip(
                type(self).__annotations__.values(), vars(self).values(), strict=True
            )
        )


class Array(Generic[T]):
    """A growing list of records or integers, which may start from a numpy array or buffer.

    Indexing gives the record itself, not a copy. It is valid only until the array next grows.
    Storing a record copies it.
    """

    def __init__(self, kind: type[T], items: Any = None) -> None:
        self._kind: Any = kind
        self._items: list[Any] = []
        if items is not None and issubclass(kind, Record):
            self._items = [kind._from_numpy(item) for item in items]
        elif items is not None:
            self._items = np.frombuffer(items, np.int64 if kind is int else np.uint8).tolist()

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, place: int) -> T:
        if place < 0:
            raise IndexError(place)
        return self._items[place]  # type: ignore[no-any-return]

    def __setitem__(self, place: int, item: T) -> None:
        self._items[place] = deepcopy(item)

    def append(self, item: T) -> None:
        self._items.append(deepcopy(item))

    def add(self) -> T:
        """Append a record of zeros, and return it."""
        self.resize(len(self) + 1)
        return self[len(self) - 1]

    def extend(self, other: Self, start: int, stop: int) -> None:
        for place in range(start, stop):
            self.append(other[place])

    def resize(self, length: int) -> None:
        """Cut the array short, or fill it up with zeros."""
        del self._items[length:]
        while len(self) < length:
            is_record = issubclass(self._kind, Record)
            blank = self._kind._from_numpy(np.zeros(1, self._kind.dtype)[0]) if is_record else 0
            self._items.append(blank)

    def equal(self, place: int, other: Self, other_place: int) -> bool:
        """Whether two records agree in every field."""
        return vars(self[place]) == vars(other[other_place])

    def prefetch(self, place: int) -> None:
        """Have the processor load an item into its cache. No place is out of bounds."""

    def between(self, start: int, stop: int) -> bytes:
        """The bytes that some items are stored in."""
        return self.numpy()[start:stop].tobytes()

    def numpy(self) -> NDArray[Any]:
        """The items, which must not be changed through this array any more."""
        if issubclass(self._kind, Record):
            return np.array([item._to_numpy() for item in self._items], self._kind.dtype)
        return np.array(self._items, np.int64 if self._kind is int else np.uint8)


class Bytes(Array[int]):
    """An array of integers from 0 to 255."""

    def __init__(self, items: Any = None) -> None:
        super().__init__(bytes, items)  # type: ignore[arg-type]

    def write(self, content: bytes) -> None:
        self._items += content

    def append_number(self, number: int, size: int) -> None:
        """Append the lowest bytes of a number, the very lowest first."""
        self.write(number.to_bytes(8, "little", signed=True)[:size])

    def eight_at(self, place: int) -> int:
        return int.from_bytes(self.between(place, place + 8), "little", signed=True)
