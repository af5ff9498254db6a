"""Finds the device code in the link's inputs. Each kind of input has a module, which is called its producer."""
