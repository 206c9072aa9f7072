"""Judges: of conic solvers (`verify`), of weights (`certify`) and of solvers in Python (`crosscheck`)."""
