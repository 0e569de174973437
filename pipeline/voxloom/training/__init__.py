"""The one training loop. It knows terms and counts, never a model family."""
