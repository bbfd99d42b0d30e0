"""From verdicts to alerts: episodes of strange observations, and what makes a point strange."""
