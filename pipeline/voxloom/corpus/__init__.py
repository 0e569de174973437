"""Importers: from a corpus as users have it to Lhotse cuts."""
