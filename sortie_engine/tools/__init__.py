"""The tools that agents, and people's own MCP clients, can call."""
