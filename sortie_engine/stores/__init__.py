"""The implementations of the store port: SQLite, DynamoDB, and memory for dry runs."""
