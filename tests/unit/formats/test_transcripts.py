import html
import json
import re

import av
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamclust.core.errors import StreamclustError
from streamclust.formats.transcripts.attribution import attribute_speakers
from streamclust.formats.transcripts.files import format_transcript, read_transcript
from streamclust.formats.transcripts.lines import Line, Word
from streamclust.reports.timeline import Span

SPEAKERS = [Span(0, 4, "voice-1"), Span(4, 8, "Host"), Span(20, 22, "voice-1")]
LINES = [(1.5, 3, "Tea & cake?"), (64, 66.25, "42")]
SRT = "1\n00:00:01,500 --> 00:00:03,000\nTea & cake?\n\n2\n00:01:04,000 --> 00:01:06,250\n42\n"
VTT = """WEBVTT - minutes

STYLE
::cue { color: red }

first
00:01.500 --> 00:03.000 align:start
<v Someone>Tea<00:02.000><c> &amp;</c><00:02.500> cake?</v>

NOTE checked
twice

a1b2/2-0
00:01:04.000 --> 00:01:06.250
42
"""
SEGMENTS = [{"start": start, "end": end, "text": f" {text}"} for start, end, text in LINES]
WORDS = [(1.0, 2.0, "Shall"), (2.0, 3.9, "we"), (4.1, 5.0, '"go'), (5.0, 7.0, 'on"?')]
SPOKEN = {"start": 1, "end": 7, "text": ' Shall we "go on"?'}


def read_content(tmp_path, content):
    (path := tmp_path / "transcript.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_transcript(path)


@pytest.mark.parametrize(
    "content",
    [
        SRT,
        SRT.replace("\n", "\r\n").encode("utf-8-sig"),
        SRT.replace("\n", "\r"),
        SRT.replace("\n\n", "\n").rstrip(),
        SRT.replace("\n", " \n\n"),
        SRT.replace(",", ".").replace(" --> ", "->"),
        SRT.replace("Tea", r"{\an8}<font color=red><i>Tea</i></font>") + "\n3\n00:02:00,000 --> 00:02:01,000\n\n",
        VTT,
        json.dumps({"score": float("nan"), "segments": SEGMENTS}, indent=2),
        json.dumps(SEGMENTS),
        json.dumps({"chunks": [{"timestamp": [start, end], "text": text} for start, end, text in LINES]}),
        json.dumps(
            {"transcription": [{"offsets": {"from": a * 1000, "to": b * 1000}, "text": t} for a, b, t in LINES]}
        ),
    ],
)
def test_all_formats_give_same_lines(tmp_path, content):
    assert [line[:3] for line in read_content(tmp_path, content)] == LINES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("Hello", "no timing line"),
        (SRT.encode("utf-16"), "save it as UTF-8"),
        (SRT.replace("01:06,250", "01:0x,250"), "line 6: '00:01:0x,250' is not a time"),
        (SRT.replace("Tea", "Thé").encode("cp1252"), "save it as UTF-8"),
        (SRT.replace("42", "café").encode("cp1252"), "save it as UTF-8"),
        ('[{"start": 0, "end": 1, "text": "Thé ou café"}]'.encode("cp1252"), "save it as UTF-8"),
        ('[{"start": null, "end": null, "text": "Hello"}]', "ask Whisper for timestamps"),
        ('[{"start": 0, "end": 1e6, "text": "Hello"}]', r"times must be in seconds - at `\$\[0\]`"),
        (SRT.replace("04,000 -->", "04,000 -"), "line 6: its two times need -->"),
        ('{"text": "Hello"}', "ask Whisper for timestamps"),
        ('{"segments": [{"start": 0, "text": "Hello"}]}', r"`end` - at `\$.segments\[0\]`"),
        ('{"segments": [{"start": 0', "line 1 column"),
    ],
)
def test_invalid_transcript_error(tmp_path, content, message):
    with pytest.raises(StreamclustError, match=message):
        read_content(tmp_path, content)


@pytest.mark.parametrize(
    "result",
    [
        {"segments": [{**SPOKEN, "words": [{"word": f" {w}", "start": a, "end": b} for a, b, w in WORDS]}]},
        {"segments": [SPOKEN], "words": [{"word": w.strip('"?'), "start": a, "end": b} for a, b, w in WORDS]},
        {"words": [{"word": w, "start": a, "end": b} for a, b, w in WORDS]},
    ],
)
def test_line_is_split_at_speaker_change(tmp_path, result):
    lines = attribute_speakers(read_content(tmp_path, json.dumps(result)), SPEAKERS)
    expected = [(1, 3.9, "Shall we", "voice-1"), (4.1, 7, '"go on"?', "Host")]
    assert [(*line[:3], line.speaker) for line in lines] == expected
    written = format_transcript(lines, "json")
    assert json.loads(written)["segments"][1]["words"][0] == {"word": '"go', "start": 4.1, "end": 5}
    assert format_transcript(attribute_speakers(read_content(tmp_path, written), SPEAKERS), "json") == written


def test_control_codes_and_surrogates_are_replaced(tmp_path):
    lines = read_content(tmp_path, json.dumps([{"start": 0, "end": 1, "text": "a\x1b[2J\ud83d"}]))
    assert "unknown: a\ufffd[2J\ufffd\n" in format_transcript(lines, "srt")


def test_single_word_segments_are_grouped(tmp_path):
    chunks = [{"timestamp": [n / 2, n / 2 + 0.4], "text": w} for n, w in enumerate([" Not", " now.", "你", "好"])]
    assert [line.text for line in read_content(tmp_path, json.dumps({"chunks": chunks}))] == ["Not now.", "你好"]


def test_short_word_changes_speaker_only_after_sentence_end():
    words = Word(0, 2, 3.9), Word(6, 4, 4.3)
    assert [line.speaker for line in attribute_speakers([Line(2, 4.3, "Right now", words)], SPEAKERS)] == ["voice-1"]
    assert [line.speaker for line in attribute_speakers([Line(2, 4.3, "Well? Yes", words)], SPEAKERS)] == [
        "voice-1",
        "Host",
    ]


def test_line_gets_dominant_or_nearest_speaker():
    lines = [Line(start, end, "") for start, end in ((3, 7), (8.5, 9), (12, 14), (21, 21))]
    assert [line.speaker for line in attribute_speakers(lines, SPEAKERS)] == ["Host", "Host", "unknown", "voice-1"]


@given(st.lists(st.tuples(st.floats(0, 25), st.floats(0, 3), st.sampled_from(["so", "no.", "語"])), min_size=1))
def test_splitting_keeps_every_word(words):
    text = "".join(f"{word:3} " for *_, word in words).strip()
    timed = tuple(Word(4 * index, start, start + length) for index, (start, length, _) in enumerate(words))
    lines = attribute_speakers([Line(0, 28, text, timed)], SPEAKERS)
    assert " ".join(line.text for line in lines).split() == text.split()
    assert all(line.start <= line.end for line in lines)


@pytest.mark.parametrize("format", ["srt", "vtt"])
@pytest.mark.parametrize("name", ["<b>Bo</b>", r"{\an8}AC\Nova\h", "A --> B", "R&amp;D", "<v Host>", "NOTE 1"])
def test_speaker_name_is_escaped_in_subtitles(tmp_path, name, format):
    text = format_transcript([Line(1, 2, "one", speaker=name), Line(3, 4, "two", speaker="voice-1")], format)
    (path := tmp_path / f"out.{format}").write_text(text)
    with av.open(path) as container:
        cues = [cue.dialogue.decode() for packet in container.demux() for cue in packet.decode()]
    for texts in (cues, [line.text for line in read_transcript(path)]):
        texts = [cue.translate({0x2060: None, 0xFF5B: "{", 0xFF5D: "}"}) for cue in texts]
        # FFmpeg has its own escape for a brace.
        assert [cue.replace(r"\{{}", "{") for cue in texts] == [f"{name}: one", "voice-1: two"]
    assert format == "srt" or html.escape(name, quote=False).partition("\\")[0] in text


@pytest.mark.parametrize(
    ("timing", "expected"),
    [
        ("00:00:03,000 --> 00:00:01,500", (3, 3)),
        ("-00:00:00,020 --> 00:00:03,000", (0, 3)),
        ("-1:59:59,980 --> 00:00:03,000", (0, 3)),
        ("00:00:00,-20 --> 00:00:03,000", (0, 3)),
    ],
)
def test_cue_with_invalid_times_is_kept(tmp_path, timing, expected):
    lines = read_content(tmp_path, SRT.replace("00:00:01,500 --> 00:00:03,000", timing))
    assert [line[:3] for line in lines] == [(*expected, "Tea & cake?"), LINES[1]]


@pytest.mark.parametrize("key", ["segments", "chunks"])
def test_null_and_negative_json_times_are_completed(tmp_path, key):
    times = [(-0.02, 2), (None, 4), (5, None), (6, 5.5), (float("nan"), None)]
    segments = [{"start": start, "end": end, "timestamp": [start, end], "text": "a b"} for start, end in times]
    lines = read_content(tmp_path, json.dumps({key: segments}))
    assert [line[:2] for line in lines] == [(0, 2), (2, 4), (5, 6), (6, 6), (6, 8)]


def test_word_without_times_is_kept(tmp_path):
    words = [{"word": "In", "start": -0.1, "end": 1}, {"word": "2024"}, {"word": "only.", "start": 2, "end": 3}]
    assert [line[:3] for line in read_content(tmp_path, json.dumps({"words": words}))] == [(0, 3, "In 2024 only.")]


def test_utf8_character_split_between_tokens_is_joined(tmp_path):
    data = "你好".encode()
    template = b'{"offsets": {"from": %d, "to": %d}, "text": "%s", "tokens": [{"text": "\xe4"}]}'
    segments = [template % (0, 400, data[:4]), template % (400, 800, data[4:]), template % (3000, 3400, b"a\xe4")]
    lines = read_content(tmp_path, b'{"transcription": [%s]}' % b",".join(segments))
    assert [line.text for line in lines] == ["你好", "a\ufffd"]
    subtitles = SRT.encode().replace(b"Tea & cake?", data[:4]).replace(b"42", data[4:])
    assert [line.text for line in read_content(tmp_path, subtitles)] == ["你", "好"]


@pytest.mark.parametrize("content", [SRT, VTT, SRT.replace(",500", "").replace(",000", "").replace(",250", "")])
@pytest.mark.parametrize("text", ["10:30 -> 11:00", "10:30 --> 11:00 is lunch", "Agenda:\n10:30 → 11:00", "Room\n7"])
def test_text_that_resembles_timing_or_numbering_is_kept(tmp_path, content, text):
    content = re.sub(".*Tea.*", text, content).replace("\n42", f"\n{text}")
    assert [line.text for line in read_content(tmp_path, content)] == [text, text]


@pytest.mark.parametrize(
    ("prefix", "unit", "count"), [(SRT, "\n", 1_000_001), ("[", "{},", 1_500_001), ("[{},", "0,", 8_000_001)]
)
def test_item_count_is_checked_before_parsing(tmp_path, prefix, unit, count):
    with pytest.raises(StreamclustError, match=r"more than 1,[05]00,000"):
        read_content(tmp_path, prefix + unit * count)
