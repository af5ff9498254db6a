"""Device code across shared libraries: what a library offers, and what a later link takes in."""
