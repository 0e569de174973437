"""The entry that each rule calls: `voxloom stage NAME SETTINGS NAMES...` runs `NAME.run`."""
