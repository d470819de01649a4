"""The format on disk: framing, Examples, the manifest and inspection."""
