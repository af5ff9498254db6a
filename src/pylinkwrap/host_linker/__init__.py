"""The real linker of a link: finding it, running it, and asking it which archive members it takes."""
