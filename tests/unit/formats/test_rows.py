import csv
import io

import pytest

from streamclust.formats.rows import format_audacity
from streamclust.formats.spreadsheet import write_csv
from streamclust.reports.time_ranges import format_duration
from streamclust.reports.timeline import Timeline
from tests.support.events import SPECIAL_CHARACTER_NAME, EventFactory


@pytest.mark.parametrize(
    ("seconds", "text"), [(0, "0:00.0"), (59.96, "1:00.0"), (62.5, "1:02.5"), (90061, "25:01:01.0")]
)
def test_format_duration(seconds, text):
    assert format_duration(seconds) == text


def test_audacity_labels():
    script = EventFactory()
    segments = [
        script.create_segment(0, 1, None, condition="silence"),
        script.create_segment(1, 2, name=SPECIAL_CHARACTER_NAME),
        script.create_segment(2, 3, name=SPECIAL_CHARACTER_NAME),
        script.create_segment(3, 4, condition="telephone"),
        script.create_segment(4, 5, None, condition="noise"),
    ]
    segments[-1].labels = {"sounds": "dog\tor\nfox"}
    assert format_audacity(Timeline(segments)).splitlines() == [
        f"1.000000\t3.000000\t{SPECIAL_CHARACTER_NAME}",
        "3.000000\t4.000000\tvoice-1 (telephone)",
        "4.000000\t5.000000\tnoise (sounds=dog or fox)",
    ]


def test_csv_escapes_formulas():
    file = io.BytesIO()
    write_csv(file, ["a"], [[SPECIAL_CHARACTER_NAME, "+1", "-x", "@x", " =1", "a,\n=b", -1.5, None]])
    rows = list(csv.reader(io.StringIO(file.getvalue().decode("utf-8-sig"))))
    assert rows[1] == [f"'{SPECIAL_CHARACTER_NAME}", "'+1", "'-x", "'@x", "' =1", "a,\n=b", "-1.5", ""]


@pytest.mark.parametrize(("cell", "data"), [("e", b"a\r\ne\r\n"), ("é", "a\r\né\r\n".encode("utf-8-sig"))])
def test_csv_has_bom_only_for_non_ascii(cell, data):
    write_csv(file := io.BytesIO(), ["a"], [[cell]])
    assert file.getvalue() == data
