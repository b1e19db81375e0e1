import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamclust.core.errors import StreamclustError
from streamclust.core.settings import Settings
from streamclust.daemon.streams.sources import MAX_STREAMS, Microphone, StandardInput, Url, parse_sources


def parse(*sources, **options):
    return parse_sources(Settings(sources=list(sources), **options))


def test_names_and_kinds():
    assert parse() == {"main": Microphone(None, None)}
    assert parse("mic:hw:CARD=U", "HTTP://host/a?b=c", "Küche 2=-", channel={"stream2": 2}, raw_rate=8000) == {
        "main": Microphone("hw:CARD=U", None),
        "stream2": Url("http://host/a?b=c", 2),
        "Küche 2": StandardInput(None, 8000, 1, "s16le"),
    }


@pytest.mark.parametrize(
    ("sources", "cause"),
    [
        (["a=mic", "a=-"], "two sources are named a"),
        (["a=-", "b=-"], "only one source"),
        (["a/b=mic"], "bad name"),
        (["=mic"], "bad name"),
        (["a\x1b=mic"], "bad name"),
        (["file:///recording.wav"], "not understood"),
        ([__file__], "streamclust replay"),
        ([f"s{n}=mic" for n in range(MAX_STREAMS + 1)], "too many"),
    ],
)
def test_invalid_sources_are_rejected(sources, cause):
    with pytest.raises(StreamclustError, match=cause):
        parse(*sources)


def test_channel_for_unknown_stream_is_rejected():
    with pytest.raises(StreamclustError, match="dsek"):
        parse("desk=mic", channel={"dsek": 1})


@given(
    st.sampled_from(["", "door=", "a/b="]),
    st.sampled_from(["rtsp://", "rtsp:/", "rtps://", "//", ""]),
    st.sampled_from(
        ["me:SECRET@host/", "me:SECRET=x@host", "me:a/SECRET#=@host", "host/?key=SECRET", "host/SECRET/a=1"]
    ),
)
def test_errors_never_contain_url_secrets(name, scheme, rest):
    try:
        text = repr(parse(name + scheme + rest))
    except StreamclustError as error:
        text = str(error)
    assert "SECRET" not in text
