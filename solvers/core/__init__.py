"""What every solver family shares. Inside the solvers a batch has one column a point."""
