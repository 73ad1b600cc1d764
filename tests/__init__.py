import os

# Before PyTorch loads. Spinning threads make small ops crawl when the cores are shared, as they
# are under `pytest -n`.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
