"""From a long recording and the text beside it to utterances."""
