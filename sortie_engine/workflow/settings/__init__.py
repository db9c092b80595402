"""The blocks of a workflow's settings. `schema.Config` joins them."""
