# Only other compiled modules use this one, through plan.pxd.
