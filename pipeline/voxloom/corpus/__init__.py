"""From users' files to cuts: formats, segmenting, the audit and the splits."""
