"""A worker that follows docs/worker-protocol.md. Your own code goes in __main__.py."""
