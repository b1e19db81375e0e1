"""Every tuned constant of the speaker core, with its unit, reason and working range.

`python -m benchmarks.sensitivity` moves each one by a tenth of its range, and reports the change in error.
"""

from dataclasses import dataclass, field
from typing import Any


def _create_field(unit: str, low: float, high: float, **options: Any) -> Any:
    return field(metadata={"unit": unit, "range": (low, high)}, **options)


@dataclass(frozen=True)
class EmbedderParameters:
    """The constants that depend on the embedder. A corrected cosine is one that endless speech would give."""

    # Two clusters of one stream are one person above this.
    merge_threshold: float = _create_field("corrected cosine", 0.65, 0.9)
    # A cluster and a stored voice, perhaps from another day and room, are as likely one person as two at this.
    name_threshold: float = _create_field("corrected cosine", 0.5, 0.9)
    # Of mean shift's kernel: about the scatter of one voice along one principal axis.
    bandwidth: float = _create_field("distance between unit vectors", 0.14, 0.24)
    # A speaker that reclustering finds needs a merge score this far below 0, over its duration: a few outliers always
    # look like somebody else.
    split_margin: float = _create_field("cosine * s", 0.05, 0.4)
    # How far `name_threshold` follows the enrolled voices' similarity to each other and to a cohort of strangers.
    # That is for an embedder which also hears the microphone, so that visitors sound like the family.
    normalization_weight: float = _create_field("factor", 0.0, 2.0)


@dataclass(frozen=True)
class SpeakerParameters:
    """The constants of the core. A tick is 0.1 s."""

    # The window at the start of speech and after a suspected change, which sets the delay of a live label.
    short_window_ticks: int = _create_field("ticks", 7, 12, default=10)
    # A change of speaker is suspected above this contrast of the built-in embeddings. Lower values cost time.
    change_threshold: float = _create_field("s", 0.1, 0.35, default=0.22)
    # Longer speech is split where the contrast is highest, so that a segment seldom holds two speakers.
    max_segment_ticks: int = _create_field("ticks", 18, 30, default=25)
    # Speech needs this sum of two probabilities, the condition model's and the segmentation model's.
    speech_threshold: float = _create_field("probability", 1.0, 1.4, default=1.2)
    # Pauses up to this long stay inside speech.
    max_gap_ticks: int = _create_field("ticks", 2, 6, default=3)
    # Two people speak above this probability from the segmentation model.
    overlap_threshold: float = _create_field("probability", 0.4, 0.9, default=0.6)
    # The second speaker has a segment at most this far away. An echo has none.
    max_overlap_distance: float = _create_field("s", 0.5, 6, default=2.0)
    # The duration at which an embedding is half noise. It corrects the cosine of short speech.
    noise_seconds: float = _create_field("s", 0.7, 1.5, default=1.0)
    # `noise_seconds` for whole clusters. It is longer, since the windows of one turn share its mood and its words.
    cluster_noise_seconds: float = _create_field("s", 1.5, 4, default=2.6)
    # The GMM's share of the built-in cosine. The GMM follows the microphone and the seat more than the network does.
    gmm_weight: float = _create_field("share", 0.15, 0.45, default=0.26)
    # Mean shift needs few dimensions to find a density; the merge of centroids uses all of them.
    pca_dimensions: int = _create_field("axes", 6, 16, default=8)
    # Comes off `merge_threshold` as sizes differ: a small cluster beside a large one is often a mood of that person.
    imbalance_bonus: float = _create_field("corrected cosine", 0.05, 0.3, default=0.19)
    # What a telephone line gives all voices in common. It also parts a person from their wide-band self.
    narrowband_cosine: float = _create_field("corrected cosine", 0.2, 0.5, default=0.38)
    # A cluster with less speech is no speaker: it may be a laugh, a cough or two people at once.
    min_speaker_seconds: float = _create_field("s", 1.5, 4, default=2.0)
    # A window goes to a recent speaker down to this far below `merge_threshold`; below that it is a new voice.
    assignment_margin: float = _create_field("corrected cosine", 0.2, 0.45, default=0.3)
    # A new speaker needs a merge score this far below 0, so that ids do not come and go at the threshold.
    confirm_margin: float = _create_field("cosine", 0.0, 0.08, default=0.04)
    # The cost of changing speaker without a pause, in resegmentation and between windows.
    switch_penalty: float = _create_field("cosine", 0.0, 0.12, default=0.06)
    # A segment or window takes its cluster's name down to this far below `name_threshold`.
    agreement_margin: float = _create_field("corrected cosine", 0.05, 0.25, default=0.14)
    # Below this, an enrollment is refused as another person's. One person's days and microphones stay above it.
    mismatch_threshold: float = _create_field("corrected cosine", 0.1, 0.45, default=0.3)
    # Turns a cosine's margin into log-odds.
    score_scale: float = _create_field("log-odds per cosine", 20, 50, default=35.0)

    pretrained: EmbedderParameters = EmbedderParameters(0.825, 0.61, 0.2, 0.15, 0.0)
    builtin: EmbedderParameters = EmbedderParameters(0.855, 0.81, 0.218, 0.27, 1.3)
