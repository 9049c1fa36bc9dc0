import random

from meterstream.broker.wire.utf8 import is_utf8
from meterstream.metering.native import Bytes


def test_text_is_utf8_exactly_if_python_says_so():
    draw = random.Random(3)
    edges = bytes.fromhex("417f808f909fa0bfc1c2dfe0e1edeff0f4f5")
    for _ in range(20_000):
        text = b"a" * draw.choice([0, 7, 8]) + bytes(draw.choices(edges, k=draw.randrange(5)))
        is_valid = text.decode(errors="ignore").encode() == text
        assert is_utf8(Bytes(text + b"\x80" * 8), 0, len(text)) == is_valid, text
