"""Which files a link reads, what they hold, and who among them defines what."""
