"""What every measure stands on: its declaration, the scoring of a batch, the `Metric` and the suite."""
