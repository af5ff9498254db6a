"""Profiles and tool discovery."""
