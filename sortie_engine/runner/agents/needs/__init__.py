"""What each agent program needs inside a sandbox: its model, its login and its settings."""
