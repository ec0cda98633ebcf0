"""Runs in the TPU environment: hands HLO to libtpu's compiler. TensorFlow must not be in this process.

Its arguments are a folder and a topology. It reads *.hlo there, and writes memory.json, or error.json
"""

import re
import sys
from pathlib import Path

import numpy as np
from jax._src import compiler
from jax._src.lib import xla_client
from jax.experimental import topologies

from runner.support.local_files import write_json


def bytes_needed(program: Path, topology: str) -> int:
    # A v4's two cores act as one device with all of the chip's memory, which the compiler must be told.
    settings = {"chip_config_name": "megacore"} if topology.startswith("v4:") else {}
    device = topologies.get_topology_desc(topology, "tpu", **settings).devices[0]
    module = xla_client._xla.mlir.xla_computation_to_mlir_module(xla_client.XlaComputation(program.read_bytes()))
    options = compiler.get_compile_options(1, 1, device_assignment=np.array([[device]]))
    sizes = device.client.compile(module, options).get_compiled_memory_stats()
    return int(
        sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes - sizes.alias_size_in_bytes
    )


def first_dynamic_op(program: Path) -> str | None:
    """Where a size first depends on the data. The compiler fails later, often without naming any op."""
    text = xla_client.XlaComputation(program.read_bytes()).get_hlo_module().to_string()
    match = re.search(r'= \w+\[[^\]]*<=.*op_name="([^"]+)"', text)
    return match[1] if match else None


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    try:
        needed = max(bytes_needed(folder / f"{name}.hlo", sys.argv[2]) for name in ("train", "evaluate"))
        write_json(folder / "memory.json", {"bytes": needed})
    except Exception as error:  # the compiler's verdict
        write_json(folder / "error.json", {"error": str(error), "dynamic": first_dynamic_op(folder / "train.hlo")})
