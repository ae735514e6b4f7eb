"""`tfmatrix check`: will this combination work, as someone would install it by hand? Pure."""
