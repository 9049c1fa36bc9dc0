"""Numbers distinct byte strings, as a dict would, but without the GIL or an object for each."""

import secrets

from meterstream.metering.native import Array, Bytes, compiled, kernel

ABSENT = -1
_MIXER = 0x2545F4914F6CDD1D
_ONE = 1


@compiled
class Distinct:
    """A string is given as a stretch of `text`, which must go on for eight bytes after it."""

    _content: Bytes
    _ends: Array[int]
    _hashes: Array[int]
    _slots: Array[int]  # each string's number plus 1, at or after its hash. Over half are 0
    _seed: int

    def __init__(self) -> None:
        self._content, self._ends, self._hashes = Bytes(), Array(int), Array(int)
        self._slots, self._seed = Array(int), secrets.randbits(62)
        self._content.resize(8)
        self._ends.append(0)
        self._slots.resize(64)

    def count(self) -> int:
        return len(self._hashes)

    def strings(self) -> list[bytes]:
        return [self.string(number) for number in range(len(self._hashes))]

    def string(self, number: int) -> bytes:
        return self._content.between(self._ends[number], self._ends[number + 1])

    def add(self, string: bytes) -> int:
        return self.number(Bytes(string + bytes(8)), 0, len(string))

    @kernel
    def find(self, text: Bytes, start: int, length: int) -> int:
        """The string's number, or ABSENT."""
        return self._slots[self._slot(self._hash(text, start, length), text, start, length)] - 1

    @kernel
    def number(self, text: Bytes, start: int, length: int) -> int:
        """A string that is new gets the next number, from 0."""
        digest = self._hash(text, start, length)
        slot = self._slot(digest, text, start, length)
        if self._slots[slot]:
            return self._slots[slot] - 1
        self._content.resize(self._ends[len(self._hashes)])
        self._content.extend(text, start, start + length)
        self._ends.append(len(self._content))
        self._content.append_number(0, 8)
        self._hashes.append(digest)
        self._slots[slot] = len(self._hashes)
        if 2 * len(self._hashes) >= len(self._slots):
            self._grow()
        return len(self._hashes) - 1

    @kernel
    def _hash(self, text: Bytes, start: int, length: int) -> int:
        digest = self._seed + length
        for place in range(0, length, 8):
            digest = (digest ^ _word(text, start + place, length - place)) * _MIXER
            digest ^= digest >> 32
        return digest * _MIXER >> 24

    @kernel
    def _slot(self, digest: int, text: Bytes, start: int, length: int) -> int:
        """The slot that holds the string, or else the free one where it belongs."""
        slot = digest & len(self._slots) - 1
        while self._slots[slot] and not self._equals(self._slots[slot] - 1, text, start, length):
            slot = slot + 1 & len(self._slots) - 1
        return slot

    @kernel
    def _equals(self, number: int, text: Bytes, start: int, length: int) -> bool:
        own = self._ends[number]
        if self._ends[number + 1] - own != length:
            return False
        for place in range(0, length, 8):
            left = length - place
            if _word(self._content, own + place, left) != _word(text, start + place, left):
                return False
        return True

    @kernel
    def _grow(self) -> None:
        size = 4 * len(self._slots)
        self._slots.resize(0)
        self._slots.resize(size)
        for number in range(len(self._hashes)):
            slot = self._hashes[number] & size - 1
            while self._slots[slot]:
                slot = slot + 1 & size - 1
            self._slots[slot] = number + 1


@kernel
def _word(text: Bytes, place: int, left: int) -> int:
    """Eight bytes as a number, or as many as are left."""
    return text.eight_at(place) if left >= 8 else text.eight_at(place) & (_ONE << 8 * left) - 1
