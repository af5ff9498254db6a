"""One module or folder for each kind of device.

It knows the device's targets, how to link an image, and how to read one.
"""
