"""File formats: RTTM, CSV, subtitles, Whisper JSON and saved events."""
