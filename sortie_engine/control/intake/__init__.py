"""How Sortie learns that something has changed: webhooks, and the sweep behind them."""
