"""What is kept in the store, and where."""
