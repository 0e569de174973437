"""Settings, presets and result paths. Imports nothing heavy, so a dry run is instant."""
