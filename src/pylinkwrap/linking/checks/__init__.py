"""The checks that only a link can make, because they need its inputs. Those of finished files are in `verification`."""
