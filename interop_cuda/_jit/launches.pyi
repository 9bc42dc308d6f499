# Only other compiled modules use this one, through its .pxd file.
