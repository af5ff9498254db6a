"""`--device-lto=incremental`: a GPU's code is optimised in parts, so that an edit redoes only those that it reaches."""
