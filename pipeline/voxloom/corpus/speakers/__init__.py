"""Who spoke when: by a recording's channels, and by clustering speaker embeddings."""
