import csv
import json
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path
from xml.etree import ElementTree

import pytest

from streamclust.storage.store import Store
from tests.support.commands import run_cli, run_cli_error
from tests.support.events import SPECIAL_CHARACTER_NAME, EventFactory
from tests.support.voices import add_voice

pytestmark = pytest.mark.usefixtures("long_retention")

# Three hours ahead of UTC.
TIMEZONE_ENV = {"TZ": "XXX-3"}


@pytest.fixture
def recorded_history():
    hall, yard = EventFactory("hall"), EventFactory("yard")
    segments = [
        hall.create_segment(0, 10),
        yard.create_segment(5, 8, "voice-2"),
        hall.create_segment(10, 15),
        hall.create_segment(15, 17, None),
        hall.create_segment(17, 77, None, condition="music"),
    ]
    for segment in segments:
        segment.time = datetime(2026, 3, 1, 9, tzinfo=UTC) + timedelta(seconds=segment.start)
    with Store(Path(os.environ["STREAMCLUST_STATE_DIR"]), writable=True) as store:
        add_voice(store, SPECIAL_CHARACTER_NAME)
        store.history.record(segments)


def run_history(*arguments):
    return run_cli("history", *arguments, env=TIMEZONE_ENV).stdout


def test_table_shows_local_time_and_totals(recorded_history):
    assert [" ".join(line.split()) for line in run_history().splitlines()] == [
        "start length stream heard speaker",
        f"2026-03-01 12:00:00 0:15.0 hall speech {SPECIAL_CHARACTER_NAME}",
        "2026-03-01 12:00:05 0:03.0 yard speech voice-2",
        "2026-03-01 12:00:15 0:02.0 hall speech unknown",
        "2026-03-01 12:00:17 1:00.0 hall music",
        "",
        "total time",
        f"speaker 0:15.0 {SPECIAL_CHARACTER_NAME}",
        "speaker 0:03.0 voice-2",
        "speaker 0:02.0 unknown",
        "condition 1:00.0 music",
        "condition 0:20.0 speech",
    ]


def test_json_filters_by_speaker_and_time(recorded_history):
    lines = run_history(
        "--json", "--speaker", SPECIAL_CHARACTER_NAME, "--since", "1 March 2026 12:00:04", "--until", "2026-03-01"
    )
    assert [(e["start"], e["seconds"], e["name"]) for e in map(json.loads, lines.splitlines())] == [
        ("2026-03-01T09:00:04Z", 6, SPECIAL_CHARACTER_NAME),
        ("2026-03-01T09:00:10Z", 5, SPECIAL_CHARACTER_NAME),
    ]


def test_csv_segments_and_totals(recorded_history):
    rows = list(csv.DictReader(run_history("--format", "csv", "--stream", "hall").removeprefix("\ufeff").splitlines()))
    assert [row["name"] for row in rows] == [f"'{SPECIAL_CHARACTER_NAME}"] * 2 + [""] * 2
    assert datetime.fromisoformat(rows[0]["end"]) == datetime(2026, 3, 1, 9, 0, 10, tzinfo=UTC)
    totals = run_history("--format", "CSV", "--totals", "--stream", "yard")
    assert totals.splitlines() == ["kind,label,seconds", "speaker,voice-2,3.0", "condition,speech,3.0"]


def test_empty_history_creates_no_state():
    result = run_cli("history")
    assert (result.stdout, "no history" in result.stderr) == ("", True)
    assert "no voice 'Guest'" in run_cli_error("history", "--speaker", "Guest")
    assert not Path(os.environ["STREAMCLUST_STATE_DIR"]).exists()


def test_hourly_totals_have_shares(recorded_history):
    assert [
        " ".join(line.split()) for line in run_history("--totals", "--by", "hour", "--stream", "hall").splitlines()
    ] == [
        "hour total time share",
        f"2026-03-01 12:00 speaker 0:15.0 88.2% {SPECIAL_CHARACTER_NAME}",
        "2026-03-01 12:00 speaker 0:02.0 11.8% unknown",
        "2026-03-01 12:00 condition 1:00.0 77.9% music",
        "2026-03-01 12:00 condition 0:17.0 22.1% speech",
    ]
    assert run_history("--by", "day", "--condition", "Music", "--format", "csv").splitlines() == [
        "start,end,kind,label,seconds,share",
        "2026-03-01 00:00:00+03:00,2026-03-02 00:00:00+03:00,condition,music,60.0,0.75",
    ]


def test_longer_than_and_assign(recorded_history):
    [line] = run_history("--json", "--condition", "speech", "--longer-than", "16s").splitlines()
    assert (json.loads(line)["seconds"], json.loads(line)["speaker"]) == (17, None)
    assert "the conditions are" in run_cli_error("history", "--condition", "quiet")
    span = ("--since", "2026-03-01 12:00:12", "--until", "2026-03-01 12:01")
    assert "after `assign`" in run_cli_error("history", "--stream", "yard", "assign", *span, "voice-2")
    assert run_history("assign", *span, "voice-2") == "Gave 0:05.0 of speech to voice-2.\n"
    assert "speaker,voice-2,8.0" in run_history("--totals", "--format", "csv")


def test_plot_has_speaker_and_condition_lanes(recorded_history, tmp_path):
    assert run_history("--plot", tmp_path / "a.svg") == ""
    texts = {element.text for element in ElementTree.parse(tmp_path / "a.svg").iter()}
    assert texts >= {SPECIAL_CHARACTER_NAME, "voice-2", "unknown", "music", "speech", "15 s", "1 min"}
    assert "nothing to draw" in run_cli_error("history", "--condition", "noise", "--plot", tmp_path / "b.png")


def test_plot_range_follows_stream(recorded_history, tmp_path):
    run_history("--stream", "yard", "--plot", tmp_path / "a.svg")
    texts = {element.text for element in ElementTree.parse(tmp_path / "a.svg").iter()}
    assert "yard, Sun 01 Mar 2026, 12:00:05 to 12:00:08" in texts


def test_unknown_stream_prints_warning(recorded_history):
    result = run_cli("history", "--stream", "hal", "--json")
    assert (result.stdout, result.stderr) == ("", "streamclust: the history has no stream hal; it has hall, yard\n")


@pytest.fixture
def labelled_history():
    script = EventFactory("yard")
    rows = [
        (0, 3, "noise", {"pets": "dog"}),
        (3, 4, "silence", {}),
        (4, 6, "noise", {"pets": "dog"}),
        (6, 10, "speech", {"pets": "dog", "announcer": SPECIAL_CHARACTER_NAME}),
        (10, 20, "noise", {"pets": "cat"}),
        (20, 38, "silence", {}),
        (38, 40, "noise", {"toys": "Dog"}),
    ]
    segments = []
    for start, end, condition, labels in rows:
        segment = script.create_segment(start, end, "voice-1" if condition == "speech" else None, condition=condition)
        segment.time, segment.labels = datetime(2026, 3, 1, 9, tzinfo=UTC) + timedelta(seconds=start), labels
        segments.append(segment)
    with Store(Path(os.environ["STREAMCLUST_STATE_DIR"]), writable=True) as store:
        store.history.record(segments)


def read_json_fields(fields, *arguments):
    return [
        tuple(json.loads(line)[field] for field in fields) for line in run_history("--json", *arguments).splitlines()
    ]


def test_label_filter_merges_across_gaps(labelled_history):
    assert [" ".join(line.split()) for line in run_history("--label", "pets=DOG").splitlines()] == [
        "start length stream heard speaker labels",
        "2026-03-01 12:00:00 0:05.0 yard noise pets=dog",
        f"2026-03-01 12:00:06 0:04.0 yard speech voice-1 pets=dog; announcer={SPECIAL_CHARACTER_NAME}",
        "",
        "total time",
        "speaker 0:04.0 voice-1",
        "condition 0:05.0 noise",
        "condition 0:04.0 speech",
        "label 0:09.0 pets=dog",
        f"label 0:04.0 announcer={SPECIAL_CHARACTER_NAME}",
    ]


def test_label_filter_combines_with_other_options(labelled_history, tmp_path):
    assert read_json_fields(["seconds"], "--label", "dog", "--condition", "noise") == [(3,), (2,), (2,)]
    assert read_json_fields(["seconds"], "--label", "cat", "--label", SPECIAL_CHARACTER_NAME) == [(4,), (10,)]
    assert read_json_fields(["seconds", "labels"], "--label", "dog", "--longer-than", "8s") == [(9, {"pets": "dog"})]
    assert ("pets=dog", 9) in read_json_fields(
        ["label", "seconds"], "--label", "dog", "--longer-than", "8s", "--totals"
    )
    run_cli("history", "--label", "dog", "--plot", tmp_path / "dog.svg")
    plot_text = "".join(ElementTree.parse(tmp_path / "dog.svg").getroot().itertext())
    assert "noise" in plot_text and "silence" not in plot_text
    assert "pets=cat, pets=dog, toys=Dog." in run_cli("history", "--label", "horse").stderr


def test_label_totals_are_clipped_to_range(labelled_history):
    totals = read_json_fields(["kind", "label", "seconds"], "--totals", "--since", "2026-03-01 12:00:08")
    assert [total[1:] for total in totals if total[0] == "label"] == [
        ("pets=cat", 10),
        (f"announcer={SPECIAL_CHARACTER_NAME}", 2),
        ("pets=dog", 2),
        ("toys=Dog", 2),
    ]
    assert sum(seconds for kind, _, seconds in totals if kind == "condition") == 32
    assert read_json_fields(["label", "share"], "--by", "hour", "--label", "cat") == [
        ("noise", 0.25),
        ("pets=cat", 0.25),
    ]
