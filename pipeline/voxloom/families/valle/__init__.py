"""VALL-E (arXiv 2301.02111). b: utterances, u: tokens, t: frames, q: codebooks, d: width.

A sequence is a row of padded spans (text, prompt, speech), and n counts all of its positions.
"""
