"""From an active issue to a started run: its cause, the gates, the route and the slot."""
