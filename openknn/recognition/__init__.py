"""From neighbours to verdicts: the vote, thresholds, tuning, discovery and pruning."""
