"""The optimality conditions of one problem, coupled parts included."""
