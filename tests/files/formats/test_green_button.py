import re

import pytest

from meterstream.metering.errors import BadInputError
from tests.files.samples import details, rows, spans, zipped

ESPI = 'xmlns="http://naesb.org/espi"'
START_S = 1747130400  # 10:00 UTC on 13 May 2025


def elements(**values):
    return "".join(f"<{name}>{value}</{name}>" for name, value in values.items())


def entry(kind, link, body="", related=(), title=""):
    links = [("self", link), ("up", link.rpartition("/")[0]), *(("related", to) for to in related)]
    tags = "".join(f'<link rel="{rel}" href="https://x.invalid/{to}"/>' for rel, to in links)
    return elements(entry=tags + elements(title=title, content=f"<{kind} {ESPI}>{body}</{kind}>"))


def reading(value, hour=0, more=""):
    period = elements(duration=3600, start=START_S + 3600 * hour)
    return elements(IntervalReading=more + elements(timePeriod=period, value=value))


def series(readings, point="90001", number=1, service=0, **codes):
    home = f"Customer/7/UsagePoint/{point}"
    own, kind = f"{home}/MeterReading/{number}", f"ReadingType/{point}{number}"
    codes = {"accumulationBehaviour": 4, "flowDirection": 1, "uom": 72} | codes
    return [
        entry("UsagePoint", home, elements(ServiceCategory=elements(kind=service)), title="Home"),
        entry("MeterReading", own, related=[f"{own}/IntervalBlock", kind]),
        entry("ReadingType", kind, elements(**codes)),
        entry("IntervalBlock", f"{own}/IntervalBlock/1", readings),
    ]


def feed(*entries, prolog=""):
    body = "\n".join(entries)
    return f'<?xml version="1.0"?>{prolog}\n<feed xmlns="http://www.w3.org/2005/Atom">{body}</feed>'


def described(inputs):
    columns = ("meter", "register", "unit", "commodity", "index_micro")
    return sorted(inputs.readings.select(columns).rows())


PLAIN = feed(*series(reading(5) + reading(7, 1)))
SAVED_AGAIN = {
    "as it is": PLAIN,
    "zipped with its style sheet": zipped({"usage.xml": PLAIN, "GreenButton.xslt": "<x/>"}),
    "utf-16": PLAIN.encode("utf-16"),
    "indented": "\n" + re.sub(r">(\d+)<", r">\n \1\n<", PLAIN).replace("><", ">\n  <"),
    "prefixes": re.sub(r"<(/?)(?!feed|entry|link|title|content)(\w)", r"<\1e:\2", PLAIN).replace(
        ESPI, 'xmlns:e="http://naesb.org/espi"'
    ),
    "no time periods": feed(
        *series(
            elements(interval=elements(duration=7200, start=START_S))
            + "".join(elements(IntervalReading=elements(value=value)) for value in (5, 7)),
            intervalLength=3600,
        )
    ),
    "no links": re.sub("<link [^>]*>", "", PLAIN),
}


@pytest.mark.parametrize("way", SAVED_AGAIN)
def test_a_feed_saved_another_way_reads_the_same(read, way):
    inputs = read(SAVED_AGAIN[way])
    assert spans(inputs) == [
        ("2025-05-13T10:00", "2025-05-13T11:00", 5),
        ("2025-05-13T11:00", "2025-05-13T12:00", 7),
    ]
    assert inputs.dead_letters.is_empty()


@pytest.mark.parametrize("order", [1, -1])
def test_links_give_each_block_its_meter_and_its_reading_type(read, order):
    entries = [
        *series(reading(1234), powerOfTenMultiplier=-3),
        *series(reading(2), number=10, flowDirection=19, powerOfTenMultiplier=3),
        *series(reading(-3), number=2, flowDirection=4, tou=2),
        *series(reading(4), "2", service=1, uom=169, powerOfTenMultiplier=-2),
        *series(reading(5), "900011", commodity=9, uom=128),
    ]
    assert described(read(feed(*entries[::order]))) == [
        ("90001", "forward", "Wh", "electricity", 1_234_000),
        ("90001", "net tou 2", "Wh", "electricity", -3_000_000),
        ("90001", "reverse", "Wh", "electricity", 2_000_000_000),
        ("900011", "forward", "gal", "water", 5_000_000),
        ("Home/7/2", "forward", "therm", "gas", 40_000),
    ]


def test_other_customers_and_services_are_kept_apart(read):
    heat, cooling = (series(reading(1), "1", service=kind) for kind in (5, 6))
    cooling = [text.replace("Customer/7", "Customer/8") for text in cooling]
    found = [(row[0], row[3]) for row in described(read(feed(*heat, *cooling)))]
    assert found == [("Home/7/1", "service 5"), ("Home/8/1", "service 6")]


def test_a_reading_type_with_no_unit_takes_the_given_one(read):
    text = PLAIN.replace(elements(uom=72), "")
    assert set(read(text, unit="therm").readings["unit"]) == {"therm"}
    assert set(read(PLAIN, unit="therm").readings["unit"]) == {"Wh"}
    with pytest.raises(BadInputError, match="give --unit"):
        read(text)


def test_a_sole_usage_point_can_be_renamed(read):
    assert set(read(PLAIN, meter="mine").readings["meter"]) == {"mine"}
    two = feed(*series(reading(1)), *series(reading(1), "90002"))
    assert set(read(two, meter="mine").readings["meter"]) == {"90001", "90002"}


def test_a_readings_quality_comes_before_the_default(read):
    flags = [elements(ReadingQuality=elements(quality=code)) for code in (0, 8, 17)]
    readings = "".join(reading(1, hour, flag) for hour, flag in enumerate([*flags, ""]))
    for default, last in ((14, False), (12, True)):
        found = read(feed(*series(readings, defaultQuality=default))).readings["estimated"]
        assert found.to_list() == [False, True, False, last]


def test_a_cumulative_reading_type_is_an_index_at_the_end_of_its_period(read):
    text = feed(*series(reading(500) + reading(507, 1), accumulationBehaviour=1))
    assert rows(read(text))[1] == ("90001", "2025-05-13T12:00", "507", "Wh")
    assert read(text).readings["register", "start_ms"].unique().rows() == [("forward index", None)]
    assert len(spans(read(text, columns={"usage": "value"}))) == 2


@pytest.mark.parametrize(
    ("codes", "words"),
    [
        ({"uom": 29}, "uom 29 is not a unit of consumption"),
        ({"uom": 38, "dataQualifier": 8}, "a peak"),
        ({"uom": 38, "accumulationBehaviour": 12}, "momentary"),
        ({"powerOfTenMultiplier": 400}, "out of range"),
    ],
)
def test_a_block_that_is_no_consumption_is_rejected(read, codes, words):
    inputs = read(feed(*series(reading(1)), *series(reading(2) + reading(2, 1), number=2, **codes)))
    assert (len(inputs.readings), len(inputs.dead_letters)) == (1, 1)
    assert "2 readings" in details(inputs)
    assert words in details(inputs)


def test_a_block_is_never_given_to_a_guessed_reading_type(read):
    text = feed(*series(reading(1)), *series(reading(2), number=2, uom=42))
    with pytest.raises(BadInputError, match="no link says"):
        read(re.sub("<link [^>]*>", "", text))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_no_entity_is_fetched_or_expanded(read, save, encoding):
    other = save("31337", "other.txt").as_uri()
    nested = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    for doctype in (
        f'[<!ENTITY e9 SYSTEM "{other}">]',
        f'SYSTEM "{other}"',
        f'[<!ENTITY e0 "1">{nested}]',
    ):
        text = feed(*series(reading("&e9;")), prolog=f"<!-- note --><!DOCTYPE feed {doctype}>")
        with pytest.raises(BadInputError, match="has a DOCTYPE"):
            read(text.encode(encoding))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (PLAIN[:-30], "cannot be read as Green Button XML"),
        (feed(*series(reading("&secret;"))), "undefined entity"),
        (
            feed(prolog=f"<!--{' ' * 2_000_000}--><!DOCTYPE feed>"),
            "cannot be read as Green Button XML",
        ),
        (feed(*series(reading(1)), *series(reading(1), uom=42)), "two different ReadingTypes"),
        ('<?xml version="1.0"?><settings><a/></settings>', "no Green Button IntervalBlock"),
    ],
    ids=range(5),
)
def test_a_bad_feed_is_refused(read, text, words):
    with pytest.raises(BadInputError, match=words):
        read(text)
