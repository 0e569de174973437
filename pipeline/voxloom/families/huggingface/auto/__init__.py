"""Any other recogniser of transformers, run by its own processor, `forward` and `generate`."""
