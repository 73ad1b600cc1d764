"""Time detection_ops beside torchvision (and two more peers on CPU) on detector workloads.

Each op family beside this file describes its config sections: their keys, inputs, calls and checks.
In `harness`, `cli` reads the options and `config` the workload files. `runner` checks each row, and
has `measure` time it. `results` stores the figures, and `report` and `chart` show them.
"""

import sys
from pathlib import Path

if __name__ == "__main__":
    # Last on the path, so that an installed detection_ops wins over an unbuilt checkout.
    sys.path.append(str(Path(__file__).resolve().parents[1]))

    from benchmarks.harness.cli import main

    sys.exit(main())
