"""The emulated GPU that the frontends share: its memory, streams and out-of-memory reports."""
