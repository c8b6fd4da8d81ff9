"""Results as lines of text and as facts for JSON, shared by commands, notebooks and reports."""
