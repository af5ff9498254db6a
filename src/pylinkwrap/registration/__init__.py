"""The objects that hand device images to their runtime at start-up."""
