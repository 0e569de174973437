"""How text is read aloud: from what is written to words, and from words to phonemes."""
