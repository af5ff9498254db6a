"""The frozen values that pass between the phases of a link."""
