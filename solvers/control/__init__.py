"""Controllers: what each can do, and every kind but the safety filter's set."""
