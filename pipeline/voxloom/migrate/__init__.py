"""All that reads what an earlier release stored in another form."""
