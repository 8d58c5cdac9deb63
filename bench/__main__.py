"""Runs one of claret's benchmarks. `python -m bench COMMAND --help` lists its options."""

import argparse
import importlib
import os
import sys

from bench.common.errors import BenchError

# Each module has `add_options(parser)` and `run(options)`, which says whether all went right.
# Only the chosen one is imported, since each needs other packages.
COMMANDS = {
    "models": "models.suite",
    "decoders": "decoders.suite",
    "trained": "trained.suite",
    "trained-classify": "trained.classify",
    "trained-controls": "trained.controls",
    "trained-stand-ins": "trained.stand_ins",
    "clients": "clients.suite",
    "primitives": "primitives.suite",
    "gemm": "gemm.suite",
    "ops": "ops.suite",
    "compilers": "compilers.suite",
    "startup": "startup.suite",
    "overhead": "overhead.suite",
    "driver": "driver.suite",
    "page": "page.write",
}


def main() -> int:
    os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", ORT_DISABLE_TELEMETRY="1")
    chooser = argparse.ArgumentParser("python -m bench", description=__doc__)
    chooser.add_argument("command", choices=COMMANDS)
    command = chooser.parse_args(sys.argv[1:2]).command
    try:
        module = importlib.import_module(f"bench.{COMMANDS[command]}")
        parser = argparse.ArgumentParser(
            f"python -m bench {command}",
            description=module.__doc__,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_options(parser)
        return 0 if module.run(parser.parse_args(sys.argv[2:])) else 1
    except ModuleNotFoundError as error:
        sys.exit(f"error: `{command}` needs the Python module {error.name}")
    except (BenchError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    sys.exit(main())
