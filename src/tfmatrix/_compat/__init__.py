"""What works with what: the tables, the rules over them, and the choice of `auto`. Pure."""
