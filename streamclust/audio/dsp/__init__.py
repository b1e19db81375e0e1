"""Signal processing on decoded samples: downmixing, mixing, resampling and crosstalk suppression."""
