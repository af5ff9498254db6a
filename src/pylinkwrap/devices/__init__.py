"""One module for each kind of device: its targets, how an image is linked, and what is in one."""
