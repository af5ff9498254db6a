"""The objects that hand the images to their runtimes at start-up."""
