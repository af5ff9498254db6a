"""This folder has a module for each real linker, which says how to learn what it extracts and how to instruct it."""
