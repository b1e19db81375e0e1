import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from streamclust.core.errors import StreamclustError
from streamclust.formats.rttm import format_rttm, read_rttm
from streamclust.reports.timeline import Span
from tests.support.events import SPECIAL_CHARACTER_NAME

CLEAN = "SPEAKER talk 1 1.500 2.250 <NA> <NA> Host <NA> <NA>\nSPEAKER talk 1 4.000 1.000 <NA> <NA> 2 <NA> <NA>\n"
SPANS = {"talk": [(1.5, 3.75, "Host"), (4, 5, "2")]}


def test_only_whitespace_and_percent_are_encoded():
    assert format_rttm("talk", map(Span._make, SPANS["talk"])) == CLEAN
    line = format_rttm("my talk", [Span(0, 1, f"{SPECIAL_CHARACTER_NAME}\u3000100%")])
    assert line.split()[1::6] == ["my%20talk", '=1+1%20[red]<b>"é"/#%E3%80%80100%25']


@given(st.text(min_size=1), st.text(min_size=1))
@example("a b", SPECIAL_CHARACTER_NAME)
@example("%20", "<NA>")
def test_name_round_trip(tmp_path_factory, recording, name):
    path = tmp_path_factory.mktemp("rttm") / "a.rttm"
    path.write_text(format_rttm(recording, [Span(1, 2, name)]), encoding="utf-8")
    assert read_rttm(path) == {recording: [(1, 2, name)]}


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(" ", "\t").replace("\n", "\t\n\n"),
        CLEAN.replace("SPEAKER", "  speaker").replace("<NA>", "<na>"),
        CLEAN.replace(".", ","),
        CLEAN.replace(" <NA> <NA>\n", "\n"),
        CLEAN.replace(" <NA> <NA>\n", " 0.93 <NA>\n"),
        ";; made for a test\n# by a script\nSPKR-INFO talk 1 <NA> <NA> <NA> unknown Host <NA> <NA>\n" + CLEAN,
    ],
    ids=range(7),
)
def test_reference_format_variants(tmp_path, text):
    (tmp_path / "a.rttm").write_bytes(text.encode())
    assert read_rttm(tmp_path / "a.rttm") == SPANS


def test_names_with_spaces_stay_distinct(tmp_path):
    (tmp_path / "a.rttm").write_text(CLEAN.replace("Host", "Guest 1").replace(" 2 ", " Guest 2 "))
    assert [span.label for span in read_rttm(tmp_path / "a.rttm")["talk"]] == ["Guest 1", "Guest 2"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (CLEAN.replace("4.000", "0:04").encode(), "line 2: '0:04' is not a time"),
        (CLEAN.replace("2.250", "-1").encode(), "line 1: '-1' is not a time"),
        (CLEAN.replace("2.250", "nan").encode(), "line 1: 'nan' is not a time"),
        (CLEAN[:25].encode(), "only 5 fields"),
        (b"1.5\t3.75\tHost\n", "line 1: it starts with '1.5'"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
    ids=range(6),
)
def test_malformed_line_error(tmp_path, data, message):
    (tmp_path / "a.rttm").write_bytes(data)
    with pytest.raises(StreamclustError, match=message):
        read_rttm(tmp_path / "a.rttm")


@pytest.mark.parametrize(
    "fields",
    ["1 <NA>", "NA NA", "0 0", "1.0 0.25", "1", "- -", "-3.5e1 nan", "<NA> <NA> note", "1 <NA> note", "<NA> 0.5"],
)
def test_confidence_and_lookahead_are_not_part_of_the_name(tmp_path, fields):
    (tmp_path / "a.rttm").write_text(CLEAN.replace("<NA> <NA>\n", f"{fields}\n"))
    assert read_rttm(tmp_path / "a.rttm") == SPANS


@pytest.mark.parametrize("fields", ["Guest 2", "Guest 2 <NA>"])
def test_ambiguous_name_or_confidence_is_rejected(tmp_path, fields):
    (tmp_path / "a.rttm").write_text(CLEAN.replace("Host <NA> <NA>", fields))
    with pytest.raises(StreamclustError, match="line 1: confidence '2' is not between 0 and 1"):
        read_rttm(tmp_path / "a.rttm")


def test_line_count_is_limited(tmp_path):
    (tmp_path / "a.rttm").write_text("\n" * 1_000_001)
    with pytest.raises(StreamclustError, match="more than 1,000,000 lines"):
        read_rttm(tmp_path / "a.rttm")
