"""Results on disk: archives and their schema, tables and checkpoints."""
