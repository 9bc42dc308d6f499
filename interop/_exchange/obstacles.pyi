# Only other compiled modules use this one, through obstacles.pxd.
