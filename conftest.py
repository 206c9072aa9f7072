"""Settings for the tests and for the examples in docstrings."""

import importlib.util
import os
import signal

os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # the problems are small, and workers share the cores

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import settings

import upcvx as up

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore the tests' Ctrl-C

NEED_TORCH = ["upcvx/torch", "upcvx/paradigms/tensors", "tests/torch_layer", "tests/torch_cases.py"]
collect_ignore = [] if importlib.util.find_spec("torch") else NEED_TORCH

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _names_for_examples(doctest_namespace):
    doctest_namespace.update(up=up, np=np, cp=cp)
