"""Follow a stream that changes: notice it, displace what it contradicts, and let old examples fade."""
