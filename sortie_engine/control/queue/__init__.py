"""The tasks that the service works through, and what runs them."""
