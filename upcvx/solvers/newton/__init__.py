"""A program's optimality conditions, and the methods that solve them."""
