"""What a link can tell about itself when asked."""
