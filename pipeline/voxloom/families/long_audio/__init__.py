"""From audio of any length to tokens: find speech, cut it into pieces, and check the result."""
