"""One module for each real linker: which members it takes, and how it is told what we need."""
