"""What an operator can ask and do, alike in the API, the dashboard and the command line."""
