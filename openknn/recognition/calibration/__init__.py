"""Choose the transform and the vote, and measure the thresholds, on held-out examples."""
