"""Reading live sources and running their pipelines."""
