"""What the Snakefile calls. Like `config`, it imports nothing heavy."""
