"""HLS playlists, parsed by m3u8 and rewritten into the subset that FFmpeg's HLS demuxer reads correctly.

FFmpeg knows neither redirections that it did not follow itself, nor `EXT-X-DEFINE`, `EXT-X-GAP` and `data:` URIs, and
it downloads every variant.
"""

import base64
import re
from typing import Any
from urllib.parse import parse_qsl, urljoin, urlsplit
from urllib.request import DataHandler, Request

import m3u8

from streamclust.core.errors import StreamclustError

URL_LIST_MESSAGE = "this is a list of addresses, not an HLS playlist; give one of the addresses in it"
# A URL with this prefix is never requested: its content follows, in base64.
_INLINE_PREFIX = "http://inline.invalid/"
_MAX_SUBSTITUTED_BYTES = 64 << 20
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_AUDIO_CODECS = re.compile(r"mp4a|mp3|[ae]c-3|opus|flac|alac", re.IGNORECASE)
# Other tags are dropped before parsing, so that a malformed one, such as a date, does not refuse the playlist.
_USED_TAGS = re.compile(
    r"#EXTINF:|#EXT-X-(BYTERANGE|ENDLIST|GAP|KEY|MAP|MEDIA|MEDIA-SEQUENCE|PLAYLIST-TYPE|STREAM-INF)(:|$)"
)


def is_playlist(start: bytes) -> bool:
    """Return whether `start`, a response's first ten bytes, begins a playlist. Its URL and type may be anything."""
    return start.removeprefix(_BYTE_ORDER_MARK).startswith(b"#EXTM3U")


def is_url_list(start: bytes) -> bool:
    """Return whether these are the first ten bytes of a radio station's PLS file, or of an M3U file with no header."""
    return start.removeprefix(_BYTE_ORDER_MARK).lower().startswith((b"[playli", b"http://", b"https:/"))


def decode_inline_url(url: str) -> bytes | None:
    """Return the content of a `url` that `PlaylistRewriter` made for a `data:` URI or a gap, else None."""
    return base64.urlsafe_b64decode(url.removeprefix(_INLINE_PREFIX)) if url.startswith(_INLINE_PREFIX) else None


class PlaylistRewriter:
    """Rewrites the playlists of one connection.

    `ended` is whether the last media playlist was complete, and `growing` whether any was not.
    """

    def __init__(self) -> None:
        self._master_variables: dict[str, str] = {}
        self.ended = self.growing = False

    def rewrite(self, data: bytes, url: str) -> bytes:
        """Return the playlist `data`, which came from `url`, with absolute URLs and at most one variant."""
        text = data.decode("utf-8-sig", "replace")
        if "#EXT-X-" not in text:
            raise StreamclustError(URL_LIST_MESSAGE)
        try:
            variables = self._read_variables(text, url)
            if text.count("{$") * max(map(len, variables.values()), default=0) > _MAX_SUBSTITUTED_BYTES:
                raise StreamclustError(f"the playlist's variables expand to over {_MAX_SUBSTITUTED_BYTES >> 20} MiB")
            text = re.sub(r"\{\$([\w-]+)\}", lambda match: variables.get(match[1], match[0]), text)
            if "#EXT-X-STREAM-INF" in text:
                self._master_variables = variables
                return _select_variant(m3u8.parse(text, custom_tags_parser=_skip_unused_tag), url).encode()
            playlist = m3u8.loads(text, custom_tags_parser=_skip_unused_tag)
            self.ended = playlist.is_endlist
            self.growing |= not self.ended
            return _resolve_segments(playlist, url).encode()
        except (ValueError, LookupError, TypeError, ArithmeticError):
            raise StreamclustError("the playlist has a malformed tag or URI, or an undefined variable") from None

    def _read_variables(self, text: str, url: str) -> dict[str, str]:
        """Return the values of the `EXT-X-DEFINE` tags, which m3u8 does not parse."""
        variables = {}
        for attribute_list in re.findall(r"^#EXT-X-DEFINE:(.*)", text, re.MULTILINE):
            attributes = dict(re.findall(r'\b([A-Z]+)="([^"]*)"', attribute_list))
            if name := attributes.get("IMPORT"):
                variables[name] = self._master_variables[name]
            elif name := attributes.get("QUERYPARAM"):
                variables[name] = dict(parse_qsl(urlsplit(url).query.replace("+", "%2B")))[name]
            else:
                variables[attributes["NAME"]] = attributes["VALUE"]
        return variables


def _skip_unused_tag(line: str, _line_number: int, data: dict[str, Any], _state: object) -> bool:
    if line.startswith("#EXT-X-TARGETDURATION:"):
        # m3u8 refuses a fractional value, which some servers write.
        data["targetduration"] = round(float(line.partition(":")[2]))
    return not _USED_TAGS.match(line)


def _select_variant(master: dict[str, Any], url: str) -> str:
    """Return a playlist of the variant with audio that has the lowest bandwidth, and of its audio renditions."""

    def get_cost(variant: dict[str, Any]) -> tuple[bool, int]:
        info = variant["stream_info"]
        has_audio = not info.get("codecs") or _AUDIO_CODECS.search(info["codecs"]) or info.get("audio")
        return not has_audio, info.get("bandwidth", 0)

    variant = min(master["playlists"], key=get_cost)
    group_id = variant["stream_info"].get("audio")
    renditions = [
        m3u8.Media(**media | {"uri": media.get("uri") and urljoin(url, media["uri"])})
        for media in master["media"]
        if (media.get("type"), media.get("group_id")) == ("AUDIO", group_id)
    ]
    # Where every rendition has a playlist of its own, the variant's holds only video.
    separate = renditions and all(rendition.uri for rendition in renditions)
    tag = "#EXT-X-STREAM-INF:BANDWIDTH=1" + (f',AUDIO="{group_id}"' if renditions else "")
    variant_url = renditions[0].uri if separate else urljoin(url, variant["uri"])
    return "\n".join(["#EXTM3U", *map(str, renditions), tag, variant_url, ""])


def _resolve_segments(playlist: m3u8.M3U8, url: str) -> str:
    # A gap stays in the list as an empty segment, because sequence numbers are the default initialization vectors.
    playlist.segments[:] = [segment for segment in playlist.segments if segment.uri]
    for segment in playlist.segments:
        if segment.gap_tag:
            segment.uri = "data:,"
    for item in (*playlist.keys, *playlist.segments, *(segment.init_section for segment in playlist.segments)):
        if item and item.uri:
            item.uri = _resolve_uri(item.uri, url)
    return playlist.dumps()


def _resolve_uri(uri: str, base_url: str) -> str:
    if not uri.lower().startswith("data:"):
        return urljoin(base_url, uri)
    return _INLINE_PREFIX + base64.urlsafe_b64encode(DataHandler().data_open(Request(uri)).read()).decode()
