"""Speeds and shares in whole numbers. Divisions round down unless they say otherwise."""

from meterstream.metering.calendar import HOUR_MS
from meterstream.metering.native import Wide, kernel

MOST = 2**62  # sums stop here
_LOW_BITS = 2**32 - 1


@kernel
def divide(dividend: Wide, divisor: Wide) -> Wide:
    """The same as `//`, which on 128 bits takes ten times as long even for small numbers."""
    if -MOST < dividend < MOST and -MOST < divisor < MOST:
        return int(dividend) // int(divisor)
    return dividend // divisor


@kernel
def unit_size(power: int) -> int:
    return 1 if power == 0 else 1_000 if power == 1 else 1_000_000


@kernel
def speed(step_micro: int, span_ms: int) -> int:
    """Millionths an hour. A span under an hour counts as an hour, so that jitter is no sprint."""
    if span_ms <= HOUR_MS:
        return step_micro
    return int(divide(Wide(step_micro) * HOUR_MS, span_ms))


@kernel
def covers(speed_micro_per_hour: int, span_ms: int) -> Wide:
    """The inverse of `speed`."""
    if span_ms <= HOUR_MS:
        return speed_micro_per_hour
    return divide(Wide(speed_micro_per_hour) * span_ms, HOUR_MS)


@kernel
def share(total: Wide, part: Wide, whole: Wide) -> Wide:
    """`total * part / whole`, with halves rounded up.

    The product can pass 128 bits (a total of 80, a weight of 70), so it is divided in two halves.
    """
    if part == 0 or part == whole:
        return total if part else 0
    high = total * (part >> 32)
    quotient = divide(high, whole)
    rest = ((high - quotient * whole) << 32) + total * (part & _LOW_BITS)
    return (quotient << 32) + divide(2 * rest + whole, 2 * whole)
