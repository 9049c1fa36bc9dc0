"""Numbers distinct keys, as a dict would, but without the GIL or an object for each."""

import secrets

from meterstream.metering.native import Array, Bytes, compiled, kernel

ABSENT = -1
_MIXER = 0x2545F4914F6CDD1D
_ONE = 1


@compiled
class Distinct:
    """A key is one or more byte strings. Call `append_part` for each, then `number` or `find`."""

    # Each key's number and then its strings, with the current key last. A string is its length and
    # then its bytes, eight to a word. No key may be a prefix of another.
    _words: Array[int]
    _starts: Array[int]  # of each key in `_words`, and of the current one
    _slots: Array[int]  # the hash table, with linear probing: each key's start, or 0
    _seed: int
    # Keys tend to repeat, or to recur in the same order. Guessing so often saves the search.
    _last: int
    _stride: int  # 0 or 1

    def __init__(self) -> None:
        self._words, self._starts, self._slots = Array(int), Array(int), Array(int)
        self._seed = secrets.randbits(62)
        self._last = self._stride = 0
        self._words.append(0)
        self._starts.append(1)
        self._slots.resize(64)

    @kernel
    def count(self) -> int:
        return len(self._starts) - 1

    def strings(self, number: int) -> list[bytes]:
        found, place = [], self._starts[number]
        while place < self._starts[number + 1] - 1:
            length, start = self._words[place], place + 1
            place = start + (length + 7) // 8
            found.append(self._words.between(start, place)[:length])
        return found

    def add(self, strings: list[bytes]) -> int:
        for string in strings:
            self.append_part(Bytes(string + bytes(8)), 0, len(string))
        return self.number()

    @kernel
    def append_part(self, text: Bytes, start: int, length: int) -> None:
        """`text` must go on for eight bytes after the string."""
        self._words.append(length)
        for done in range(0, length, 8):
            self._words.append(first_bytes(text, start + done, length - done))

    @kernel
    def append_number(self, number: int) -> None:
        """A part that is a number. `strings` gives it as eight bytes."""
        self._words.append(8)
        self._words.append(number)

    @kernel
    def set_aside(self, words: Array[int]) -> None:
        """Move the current key's parts to the end of `words`, for `append_parts`."""
        start = self._starts[len(self._starts) - 1]
        words.extend(self._words, start, len(self._words))
        self._words.resize(start)

    @kernel
    def append_parts(self, words: Array[int], first: int, end: int) -> None:
        """Append parts that were set aside, which is quicker than reading their text again."""
        for place in range(first, end):
            self._words.append(words[place])

    @kernel
    def find(self) -> int:
        """The current key's number, or ABSENT. The key is not added."""
        start = self._starts[len(self._starts) - 1]
        known = self._slots[self._slot(start, len(self._words))]
        self._words.resize(start)
        return self._words[known - 1] if known else ABSENT

    @kernel
    def number(self) -> int:
        """The current key's number. A new key gets the next one, from 0."""
        start, number = self._starts[len(self._starts) - 1], self._last + self._stride
        if number < len(self._starts) - 1 and self._is_at(
            self._starts[number], start, len(self._words)
        ):
            self._words.resize(start)
        else:
            number = self._search(start)
            self._stride = number != self._last
        self._last = number
        return number

    @kernel
    def _search(self, start: int) -> int:
        count = len(self._starts)
        slot = self._slot(start, len(self._words))
        if self._slots[slot]:
            self._words.resize(start)
            return self._words[self._slots[slot] - 1]
        self._slots[slot] = start
        self._words.append(count)
        self._starts.append(len(self._words))
        if 2 * count >= len(self._slots):
            self._grow()
        return count - 1

    @kernel
    def _slot(self, start: int, stop: int) -> int:
        """The slot that holds a key, or else the free one where it belongs."""
        digest = self._seed
        for place in range(start, stop):
            digest = (digest ^ digest >> 32 ^ self._words[place]) * _MIXER
        slot = (digest ^ digest >> 32) * _MIXER >> 32 & len(self._slots) - 1
        while self._slots[slot] and not self._is_at(self._slots[slot], start, stop):
            slot = slot + 1 & len(self._slots) - 1
        return slot

    @kernel
    def _is_at(self, known: int, start: int, stop: int) -> bool:
        for place in range(stop - start):
            if self._words[known + place] != self._words[start + place]:
                return False
        return True

    @kernel
    def _grow(self) -> None:
        size = 4 * len(self._slots)
        self._slots.resize(0)
        self._slots.resize(size)
        for number in range(len(self._starts) - 1):
            start = self._starts[number]
            self._slots[self._slot(start, self._starts[number + 1] - 1)] = start


@kernel
def first_bytes(text: Bytes, start: int, length: int) -> int:
    """Up to eight bytes of a string, as a number."""
    return text.eight_at(start) & (-1 if length >= 8 else (_ONE << 8 * length) - 1)
