"""The catalog of published images, their tags, and the choice among them."""
