"""Objects and finished files as a runtime will meet them: their images, their entries, and how those pair."""
