"""The registration phase, which writes the objects that hand the images to their runtimes when the program starts."""
