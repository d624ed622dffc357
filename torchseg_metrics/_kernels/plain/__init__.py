"""Each primitive in plain torch: its contract, and the version that runs on any device."""
