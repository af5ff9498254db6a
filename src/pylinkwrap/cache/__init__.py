"""What outlives a link. It may be damaged or missing: that costs time, never the link."""
