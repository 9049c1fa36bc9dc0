"""What each kind of alert says in its `detail`."""

from decimal import Decimal

from meterstream.metering.calendar import DAY_MS, HOUR_MS
from meterstream.metering.core.records import Alert

_DETAILS = {
    Alert.SURGE: "the index rose by {amount}, far faster than this meter has run before",
    Alert.SLIP: "the indexes are {factor} times too {way}, and are not used",
    Alert.BACKWARDS: "the register counts down. State its direction: both, or forward",
    Alert.RESETTING: "the counter restarts from zero. State its direction: resetting, or forward",
    Alert.CONFLICT: "{amount} was also given for this instant, and the lower index is used",
    Alert.EXPIRED: "a step of {amount} has proved false, but is too old to be taken out",
    Alert.SILENT: "no reading came for over {duration}",
    Alert.STUCK: "readings come, but show no use for 7 days or more",
    Alert.LEAK: (
        "the lowest flow in an hour was {amount} {unit}, which wastes {daily} {unit} a day"
    ),
}


def detail(kind: Alert, number: int, unit: str) -> str:
    """`number` is an amount in millionths, but a time for `silent`.

    For `slip` it is the factor, which is negative if the indexes are too low.
    """
    duration = f"{number // DAY_MS} days" if number >= 3 * DAY_MS else f"{number // HOUR_MS} hours"
    # Round to three digits: 5 l in an hour and one second would read as 4.998611 l an hour.
    if kind is Alert.LEAK:
        number = round(number, -min(6, max(0, len(str(number)) - 3)))
    amounts = {"amount": _amount(number), "daily": _amount(24 * number)}
    slip = {"factor": abs(number), "way": "low" if number < 0 else "high"}
    return _DETAILS[kind].format(unit=unit, duration=duration, **amounts, **slip)


def _amount(micro: int) -> str:
    return f"{Decimal(micro).scaleb(-6).normalize():f}"
