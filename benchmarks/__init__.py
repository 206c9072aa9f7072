"""Speed, scale and quality beside the peers. Run ``python -m benchmarks --help``."""

import os

# One thread for everyone. The libraries read these when they load.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS"):
    os.environ[variable] = "1"
