"""From a vector to a verdict: the transform, the vote of the neighbours, and the rule on its scores."""
