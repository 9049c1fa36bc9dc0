"""The JSON library yyjson, as kernels call it. `yyjson.pxi` binds it.

An object or a member is known by a handle, which is valid until `text` or `memory` changes.
"""

from meterstream.broker.wire.members import Member
from meterstream.metering.native import Bytes

def read_object(text: Bytes, memory: Bytes) -> int:
    """Return the handle of the object in `text`. 0 unless it is one, in strict JSON and UTF-8.

    Strings lose their escapes in place, and numbers stay text. Eight zero bytes are appended to
    `text`. `memory` is for the library's own use.
    """

def nested_count(owner: int) -> int:
    """How many names and values an object has at any depth, with itself."""

def member_count(owner: int) -> int: ...
def first_member(owner: int) -> int: ...
def next_member(member: int) -> int:
    """The handle after an object's last member must not be used."""

def name_start(text: Bytes, member: int) -> int: ...
def name_length(member: int) -> int: ...
def read_value(text: Bytes, member: int, value: Member) -> int:
    """Fill `value`, and return its handle."""
