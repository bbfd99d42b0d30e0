"""Find new classes among the novel points of a stream."""
