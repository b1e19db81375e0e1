"""The rates that every stage shares."""

SAMPLE_RATE = 16000
FRAMES_PER_SECOND = 100
# A tick is the time resolution of every decision: labels start and end on ticks.
TICKS_PER_SECOND = 10
FRAMES_PER_TICK = FRAMES_PER_SECOND // TICKS_PER_SECOND
SAMPLES_PER_TICK = SAMPLE_RATE // TICKS_PER_SECOND
