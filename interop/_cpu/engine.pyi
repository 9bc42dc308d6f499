# Only other compiled modules use this one, through engine.pxd.
