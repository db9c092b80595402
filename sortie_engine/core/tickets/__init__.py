"""What Sortie knows about the ticket, and whose words and changes it trusts."""
