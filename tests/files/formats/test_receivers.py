import json

import pytest

from meterstream.metering.errors import BadInputError
from tests.files.samples import BERLIN, indexes, reasons, rows, times


def test_wmbusmeters(read):
    common = {"meter": "driver", "timestamp": "2025-05-13T09:07:22Z"}
    messages = [
        {"media": "cold water", "id": "01234567", "total_m3": 6.388, "target_m3": 6.377},
        {"media": "gas", "id": "2", "total_m3": 5, "total_at_set_date_m3": 4},
        {"media": "heat", "id": "3", "total_kwh": 44, "total_volume_m3": 0.99},
        {"media": "electricity", "id": "4", "total_energy_consumption_kwh": 7.94}
        | {"total_energy_production_kwh": 0, "total_energy_consumption_tariff_1_kwh": None},
        {"media": "heat cost allocation", "id": "5", "current_consumption_hca": 131},
    ]
    text = "".join(json.dumps(common | message) + "\n" for message in messages)
    inputs = read(text, BERLIN)
    assert inputs.readings["meter", "register", "unit", "index_micro"].rows() == [
        ("01234567", "cold water", "m3", 6_388_000),
        ("2", "gas", "m3", 5_000_000),
        ("3", "heat", "kWh", 44_000_000),
        ("3", "heat volume", "m3", 990_000),
        ("4", "electricity", "kWh", 7_940_000),
        ("4", "electricity production", "kWh", 0),
    ]
    assert set(times(inputs)) == {"2025-05-13T09:07:22"}
    assert reasons(inputs) == [("r.csv:5", "missing_field")]
    allocators = read(text, columns={"index": "current_consumption_hca"}, unit="hca")
    assert rows(allocators) == [("5", "2025-05-13T09:07:22", "131", "hca")]


def test_indented_telegrams_in_a_row_are_read(read):
    common = {"media": "water", "id": "1", "timestamp": "2025-05-13T09:07:22Z"}
    text = "".join(json.dumps(common | {"total_m3": n}, indent=4) + "\n" for n in (7.704, 7.8))
    assert indexes(read(text)) == ["7.704", "7.8"]


def test_rtlamr(read):
    messages = {
        "SCM": {"ID": 1, "Type": 12, "Consumption": 10},
        "SCM+": {"EndpointID": 2, "Consumption": 20},
        "IDM": {"ERTSerialNumber": 1, "LastConsumptionCount": 1000, "Intervals": [1, 2]},
        "NetIDM": {"ERTSerialNumber": 3, "LastConsumption": 30, "LastConsumptionNet": 5},
    }
    at = "2025-05-13T11:02:29.285032816-07:00"
    text = "\n".join(json.dumps({"Time": at, "Type": k, "Message": m}) for k, m in messages.items())
    inputs = read(text, format="rtlamr", unit="ft3")
    assert inputs.readings["meter", "register"].rows() == list(zip("1213", messages, strict=True))
    assert indexes(inputs) == ["10", "20", "1000", "30"]
    assert set(times(inputs)) == {"2025-05-13T18:02:29.285"}
    with pytest.raises(BadInputError, match="--unit"):
        read(text)


@pytest.mark.parametrize(
    ("media", "kept", "passed_over"),
    [
        (
            "heat/cooling load",
            {
                "total_energy_consumption_kwh": ("", "kWh", "heat"),
                "total_volume_m3": (" volume", "m3", "heat"),
                "total_cooling_consumption_kwh": (" cooling consumption", "kWh", "cooling"),
                "total_cooling_volume_m3": (" cooling volume", "m3", "cooling"),
                "total_heating_kwh": (" heating", "kWh", "heat"),
                "c1_volume_m3": (" c1 volume", "m3", "heat"),
                "heat_kwh": (" heat_kwh", "kWh", "heat"),
                "forward_energy_m3c": (" forward energy", "m3C", "heat"),
            },
            "cooling_at_set_date_kwh target_energy_kwh volume_flow_m3h power_kw",
        ),
        (
            "heat",
            {"heat_kwh": ("", "kWh", "heat"), "volume_m3": (" volume", "m3", "heat")},
            "current_kwh previous_kwh total_energy_consumption_at_date_kwh flow_c",
        ),
        (
            "cold water",
            {"total_m3": ("", "m3", "water"), "total_backwards_m3": (" backwards", "m3", "water")},
            "last_month_total_m3 volume_year_period_m3 consumption_at_history_1_m3 due_date_m3",
        ),
        (
            "warm water",
            {"total_m3": ("", "m3", "hot water")},
            "total_tariff1_at_date_m3 January_total_m3",
        ),
        ("radio converter (meter side)", {"total_m3": ("", "m3", None)}, "target_m3"),
        (
            "electricity",
            {
                "total_energy_consumption_tariff1_kwh": (" tariff1", "kWh", "electricity"),
                "total_reactive_energy_production_kvarh": (
                    " reactive energy production",
                    "kvarh",
                    "electricity",
                ),
            },
            "current_power_consumption_kw voltage_at_phase_1_v",
        ),
    ],
)
def test_each_running_total_of_a_telegram_is_a_register(read, media, kept, passed_over):
    telegram = {"media": media, "id": "1", "timestamp": "2025-05-13T09:07:22Z"}
    inputs = read(json.dumps(telegram | dict.fromkeys([*passed_over.split(), *kept], 1.234)))
    assert inputs.readings["register", "unit", "commodity"].rows() == [
        (media + ending, unit, commodity) for ending, unit, commodity in kept.values()
    ]
    assert set(indexes(inputs)) == {"1.234"}


AT = "2025-05-13T11:02:29.285032816-07:00"
START = "0x555516A3,0x1C,0x5C,0xC6,0x04"
MESSAGES = [
    ("SCM", {"ID": 1, "Type": 12, "Consumption": 10}, "1,12,0x2,0x0,10,0x4e1f"),
    (
        "SCM+",
        {"EndpointType": 171, "EndpointID": 2, "Consumption": 20},
        "0x16a3,0x1e,0xab,2,20,0x2500,0xc8d2",
    ),
    ("R900", {"ID": 3, "Unkn1": 163, "Consumption": 30}, "3,163,32,0,30,0,1,0"),
    (
        "IDM",
        {"ERTType": 7, "ERTSerialNumber": 4, "LastConsumptionCount": 40},
        f"{START},0x07,4,9,0xBC,020100EF0900,0x00,000000000000,40{',5' * 47},21,0xEABA,0x5F3C",
    ),
    (
        "NetIDM",
        {"ERTType": 8, "ERTSerialNumber": 5, "LastConsumption": 50, "LastGeneration": 60},
        f"{START},0x08,5,9,0xBC,60,50,777{',5' * 27},21,0xEABA,0x5F3C",
    ),
]


@pytest.mark.parametrize("as_csv", [False, True])
def test_rtlamr_gives_the_same_in_json_and_in_csv(read, as_csv):
    lines = [
        f"{AT},0,0,{row}" if as_csv else json.dumps({"Time": AT, "Type": kind, "Message": message})
        for kind, message, row in MESSAGES
    ]
    inputs = read("\n".join([*lines, lines[0][:-9]]), unit="count")
    assert inputs.readings["meter", "register", "commodity"].rows() == [
        ("1", "SCM", "gas"),
        ("2", "SCM+", "water"),
        ("3", "R900", "water"),
        ("4", "IDM", "electricity"),
        ("5", "NetIDM", "electricity"),
        ("5", "NetIDM generation", "electricity"),
    ]
    assert indexes(inputs) == ["10", "20", "30", "40", "50", "60"]
    assert set(times(inputs)) == {"2025-05-13T18:02:29.285"}
    assert inputs.dead_letters["origin"].to_list() == ["r.csv:6"]
