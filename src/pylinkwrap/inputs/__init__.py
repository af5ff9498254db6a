"""Which files a link reads, what they hold, and which archive members it takes."""
