"""What every layer shares: protocols, records, seeds and errors."""
