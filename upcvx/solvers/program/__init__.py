"""From a form to a program, in which every convex part is a sum of terms of one kind."""
