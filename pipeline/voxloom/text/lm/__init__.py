"""Word n-gram language models: estimating them, reading ARPA files, and querying them."""
