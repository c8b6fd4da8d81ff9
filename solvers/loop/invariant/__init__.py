"""Sets that a closed loop cannot leave and in which the constraints hold, a file for each kind."""
