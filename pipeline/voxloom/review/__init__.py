"""`voxloom review`: a local page on which to hear utterances and correct them."""
