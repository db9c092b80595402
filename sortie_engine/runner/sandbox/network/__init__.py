"""The only way out of a sandbox's network: a proxy in the runner."""
