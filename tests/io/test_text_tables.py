import gzip
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dynamend import InputError, Reading, open_data, save_data
from dynamend.io.read.problem import gather_fields

CLEAN = """time,station,lon,lat,level
2020-03-04 00:00,007,12.5,55.25,1234.5
2020-03-04 00:00,Køge,12.75,55.5,-1.5
2020-03-14 06:00,007,12.5,55.25,0.125
2020-03-14 06:00,Køge,12.75,55.5,2.75
"""
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
HEAD, BODY = CLEAN.split("\n", 1)
SAVED_AS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "blanks": CLEAN.replace(",", "   "),
    "decimal commas": EUROPEAN,
    "blanks and decimal commas": EUROPEAN.replace(";", " "),
    "thousands points": EUROPEAN.replace("1234,5", "1.234,5"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "typographic minus": CLEAN.replace("-1.5", "−1.5"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "title": "Water levels, 2020\n\n" + CLEAN,
    "padded title": "Water levels,,,,\n,,,,\n" + CLEAN,
    "notes": "latitude,55.25\ndatum,DVR90\n" + CLEAN,
    "comments": "# from the logger\n# " + CLEAN + "# end\n",
    "row of units": f"{HEAD}\nUTC,-,deg,deg,m\n{BODY}",
    "units in the heading": CLEAN.replace("level", "level (m)"),
    "blank rows": CLEAN.replace("\n", "\n\n,,,,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": HEAD + "\n" + BODY.replace("\n", ",\n"),
    "other case": "Date_Time,Station ID,Longitude,LATITUDE,Level\n" + BODY,
    "date and time apart": "date," + CLEAN.replace(" 0", ",0"),
    "date in parts": "year,month,day,hour" + re.sub(r"-03-(..) (..):00", r",03,\1,\2", CLEAN[4:]),
    "abbreviated parts": "#YY,MM,DD,hh,mm" + re.sub(r"-03-(..) (..):00", r",03,\1,\2,00", CLEAN[4:]),
    "ordinal day": "year,doy,hour" + CLEAN[4:].replace("-03-04 00:", ",64,").replace("-03-14 06:00", ",74,6"),
    "a table of notes": "latitude,longitude,height,offset,zone\n55,12,3,0,GMT\n\n" + CLEAN,
    "a logger's rows of units": f"{HEAD}\nTS,,deg,deg,m\n,,Smp,Smp,Avg\n{BODY}",
    "a repeated header": CLEAN.replace("-1.5\n", f"-1.5\n{HEAD}\n"),
    "named zones": CLEAN.replace(" 00:00", " 01:00 CET").replace(" 06:00", " 09:00 GMT+3"),
    "a zone in the heading": "time (UTC+1)" + CLEAN[4:].replace(" 00:", " 01:").replace(" 06:", " 07:"),
    "day first": CLEAN.replace("2020-03-04", "04/03/2020").replace("2020-03-14", "14/03/2020"),
    "month first": CLEAN.replace("2020-03-04", "3/4/20").replace("2020-03-14", "3/14/20"),
    "month names": CLEAN.replace("2020-03-04", "4 Mar 2020").replace("2020-03-14", "14-Mar-2020"),
    "digits only": CLEAN.replace("2020-03-04 00:00", "2020030400").replace("2020-03-14 06:00", "2020031406"),
    "end of day": CLEAN.replace("04 00:00", "03 24:00"),
    "zones": CLEAN.replace(" 00:00", "T00:00Z").replace(" 06:00", "T08:00+02:00"),
}  # fmt: skip


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(way, written, values):
    (field,) = gather_fields(written(SAVED_AS[way])).values()
    assert field.name.lower() == "level"
    assert field.sites.names == ("007", "Køge")
    assert field.sites.positions.tolist() == [[12.5, 55.25], [12.75, 55.5]]
    assert field.times.tolist() == [1583280000, 1584165600]
    assert values(field).tolist() == [[1234.5, -1.5], [0.125, 2.75]]
    assert field.units == ("m" if "units" in way else None)


def test_a_compressed_table_is_read(written):
    assert len(open_data(written(gzip.compress(CLEAN.encode()), "table.csv.gz"))) == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("\n\n", "is empty"),
        (HEAD, "no rows"),
        (CLEAN.replace("2020-03-04", "03/04/2020").replace("2020-03-14", "03/05/2020"), "--day-first"),
        (CLEAN.replace("1234.5", "-9999"), "--missing=-9999"),
        (CLEAN.replace("0.125", "~0.2"), "'~0.2' .data row 3."),
        (EUROPEAN.replace("0,125", "lost"), "'lost'"),
        (CLEAN.replace("03-14", "02-30"), "--calendar"),
        (CLEAN + "2020-03-15 00:00,007,12.5,55.25,1,5\n", "more cells"),
        (CLEAN + "2020-03-04 00:00,007,12.5,55.25,7\n", "two values for one place"),
        (CLEAN.replace("lat,", "level,"), "two columns named 'level'"),
        ("time;a;b\n1;1.234;0,5\n2;2.500;1,5\n", "decimal or a thousands mark"),
        ("time u v\n0 1 2\n1   3\n", "line 3 has fewer than 3 cells"),
        (CLEAN.replace(" 06:00", " 06:00 IST"), "06:00 IST"),
        ("a,b\n1,2\n3,4\n", "no time column"),
        (b"\x00\x01\x02\xff\x00\x00\x00", "not plain text"),
    ],
)
def test_what_is_ambiguous_or_broken_names_the_file_and_the_cause(text, message, written):
    with pytest.raises(InputError, match=f"table.csv.*{message}"):
        gather_fields(written(text))


@pytest.mark.parametrize(
    ("times", "options", "first"),
    [
        (("03/04/2020", "03/05/2020"), {"day_first": True}, "2020-04-03"),
        (("03/04/2020", "03/05/2020"), {"day_first": False}, "2020-03-04"),
        (("03.04.2020", "03.05.2020"), {}, "2020-04-03"),
        (("2020-07-01 12:00", "2020-12-01 12:00"), {"time_zone": "Europe/Oslo"}, "2020-07-01 10:00"),
        (("2020-07-01 12:00", "2020-12-01 12:00"), {"time_zone": "-03:30"}, "2020-07-01 15:30"),
        (("2020-07-01 12:00Z", "2020-12-01 12:00Z"), {"time_zone": "Europe/Oslo"}, "2020-07-01 12:00"),
        (("7/13/2020 1:30 PM", "7/14/2020 9:00 AM"), {}, "2020-07-13 13:30"),
        (("43894.5", "43895"), {"units": {"time": "days since 1899-12-30"}}, "2020-03-04 12:00"),
    ],
)
def test_options_settle_dates(times, options, first, written):
    path = written("time,level\n{},1\n{},2\n".format(*times))
    assert (
        gather_fields(path, reading=Reading(**options))["level"].times[0] == pd.Timestamp(first).timestamp()
    )


@pytest.mark.parametrize(
    ("cell", "code", "value"), [("-9999", -9999, np.nan), ("-9999", "none", -9999), ("M", "M", np.nan)]
)
def test_an_option_settles_a_missing_value_code(cell, code, value, written, values):
    field = gather_fields(written(CLEAN.replace("1234.5", cell)), reading=Reading(missing=[code]))["level"]
    np.testing.assert_equal(values(field)[0], [value, -1.5])


def test_bare_numbers_get_column_names(written):
    assert open_data(written("0 1.5\n1 2.5\n")).to_dict("list") == {"c1": [0, 1], "c2": [1.5, 2.5]}


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=5))
def test_floats_survive_csv_to_the_last_bit(tmp_path_factory, numbers):
    path = tmp_path_factory.getbasetemp() / "floats.csv"
    save_data(pd.DataFrame({"time": range(len(numbers)), "u": numbers}), path)
    assert open_data(path).u.tolist() == numbers
