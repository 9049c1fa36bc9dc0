"""Numbers distinct keys, as a dict would, but without the GIL or an object for each."""

import secrets

from meterstream.metering.native import Array, Bytes, compiled, kernel

ABSENT = -1
_MIXER = 0x2545F4914F6CDD1D
_ONE = 1


@compiled
class Distinct:
    """A key is some byte strings. Give each to `spell`, and then call `number` or `find`."""

    # Keys lie end to end, the one in hand last. Each string is its length and its bytes, by eights.
    _words: Array[int]
    _ends: Array[int]
    _hashes: Array[int]
    _slots: Array[int]  # each key's number plus 1, at or after its hash. Over half are 0
    _seed: int

    def __init__(self) -> None:
        self._words, self._ends, self._hashes = Array(int), Array(int), Array(int)
        self._slots, self._seed = Array(int), secrets.randbits(62)
        self._ends.append(0)
        self._slots.resize(64)

    def count(self) -> int:
        return len(self._hashes)

    def strings(self, number: int) -> list[bytes]:
        found, place = [], self._ends[number]
        while place < self._ends[number + 1]:
            length, start = self._words[place], place + 1
            place = start + (length + 7) // 8
            found.append(self._words.between(start, place)[:length])
        return found

    def add(self, strings: list[bytes]) -> int:
        for string in strings:
            self.spell(Bytes(string + bytes(8)), 0, len(string))
        return self.number()

    @kernel
    def spell(self, text: Bytes, start: int, length: int) -> None:
        """`text` must go on for eight bytes after the string."""
        self._words.append(length)
        for done in range(0, length, 8):
            self._words.append(first_bytes(text, start + done, length - done))

    @kernel
    def find(self) -> int:
        """The key's number, or ABSENT."""
        number = self._slots[self._slot(self._hash())] - 1
        self._words.resize(self._ends[len(self._hashes)])
        return number

    @kernel
    def number(self) -> int:
        """A key that is new gets the next number, from 0."""
        digest = self._hash()
        slot = self._slot(digest)
        if self._slots[slot]:
            self._words.resize(self._ends[len(self._hashes)])
            return self._slots[slot] - 1
        self._ends.append(len(self._words))
        self._hashes.append(digest)
        self._slots[slot] = len(self._hashes)
        if 2 * len(self._hashes) >= len(self._slots):
            self._grow()
        return len(self._hashes) - 1

    @kernel
    def _hash(self) -> int:
        digest = self._seed
        for place in range(self._ends[len(self._hashes)], len(self._words)):
            digest = (digest ^ digest >> 32 ^ self._words[place]) * _MIXER
        return (digest ^ digest >> 32) * _MIXER >> 32

    @kernel
    def _slot(self, digest: int) -> int:
        """The slot that holds the key in hand, or else the free one where it belongs."""
        slot = digest & len(self._slots) - 1
        while self._slots[slot] and not self._is_in_hand(self._slots[slot] - 1):
            slot = slot + 1 & len(self._slots) - 1
        return slot

    @kernel
    def _is_in_hand(self, number: int) -> bool:
        known, start = self._ends[number], self._ends[len(self._hashes)]
        if self._ends[number + 1] - known != len(self._words) - start:
            return False
        for place in range(len(self._words) - start):
            if self._words[known + place] != self._words[start + place]:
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
def first_bytes(text: Bytes, start: int, length: int) -> int:
    """Up to eight bytes of a string, as a number."""
    return text.eight_at(start) & (-1 if length >= 8 else (_ONE << 8 * length) - 1)
