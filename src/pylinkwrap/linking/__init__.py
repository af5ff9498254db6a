"""The pipeline of one link, and a module or folder for each of its phases. `pipeline.py` calls them in order."""
