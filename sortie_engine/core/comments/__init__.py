"""Comments on the ticket: commands, what the agent is given, and Sortie's status comment."""
