"""Published images: the registry that holds them, the catalog beside them, and the choice among them."""
