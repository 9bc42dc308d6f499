# Only other compiled modules use this one, through strides.pxd.
