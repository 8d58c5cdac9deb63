#!/usr/bin/env python3
"""Runs other projects' OpenCL test suites, unmodified, on one driver, and compares two such runs.

    suites.py run piglit --driver libclaret_icd.so --suites FOLDER --out claret
    suites.py compare pocl claret

FOLDER has the unpacked source distributions of pyopencl and loopy, and under `root/` Debian's
unpacked `piglit`, `clblast-tests` and `libclblast1`. This Python needs pyopencl, loopy, mako,
scipy, pytest, pytest-timeout and pytest-xdist.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

# The share of the cases that pass on the peer which must pass on claret.
REQUIRED = 0.98
CASE_SECONDS = 600

Case = tuple[str, str]


@dataclass
class Setting:
    folder: Path
    variables: dict[str, str]
    only: re.Pattern[str]
    # If there is one, only these cases are wanted.
    names: set[str] | None

    def wants(self, name: str) -> bool:
        return bool(self.only.search(name)) and (self.names is None or name in self.names)

    def output_of(self, *command: str | Path) -> tuple[str, bool]:
        """What a program prints, and whether it ended by itself."""
        try:
            done = subprocess.run(
                command, env=self.variables, capture_output=True, timeout=CASE_SECONDS
            )
        except subprocess.TimeoutExpired:
            return "", False
        return done.stdout.decode(errors="replace"), done.returncode >= 0

    def libraries(self) -> Path:
        return next((self.folder / "root/usr/lib").glob("*-linux-gnu"))


def pytest_cases(project: str, setting: Setting) -> Iterator[Case]:
    """The tests that take a device. A worker runs them, so that a crash ends only one."""
    tests = next(setting.folder.glob(f"{project}-*/test"))
    files = [it.name for it in sorted(tests.glob("test_*.py")) if setting.only.search(it.name)]
    with tempfile.TemporaryDirectory() as scratch:
        if setting.names is not None:
            functions = {name.partition("[")[0].rpartition(".")[2] for name in setting.names}
            wanted = sorted(function.replace("::", ".py::") for function in functions)
            files = [function for function in wanted if function.partition("::")[0] in files]
        if not files:
            return
        report = Path(scratch, "report.xml")
        options = ["-n1", "--max-worker-restart=999", f"--timeout={CASE_SECONDS}", "-k", "Device"]
        command = [sys.executable, "-m", "pytest", "-q", "--tb=short", f"--junitxml={report}"]
        subprocess.run([*command, *options, *files], cwd=tests, env=setting.variables)
        for case in ElementTree.parse(report).iter("testcase"):
            name = re.sub(r"<context factory.*>>|<pyopencl\..*>", "", case.attrib["name"])
            outcomes = [it.tag for it in case if it.tag in ("failure", "error", "skipped")]
            yield f"{case.attrib['classname']}::{name}", outcomes[0] if outcomes else "pass"


def piglit_cases(setting: Setting) -> Iterator[Case]:
    """Each program is one case, with all its subtests."""
    root = setting.libraries() / "piglit"
    setting.variables["LD_LIBRARY_PATH"] = str(root / "lib")
    setting.variables["PIGLIT_SOURCE_DIR"] = str(root)
    tester = root / "bin/cl-program-tester"
    commands = [[it] for it in sorted(root.glob("bin/cl-*")) if it != tester]
    files = [
        *sorted(root.glob("tests/cl/program/**/*")),
        *sorted(root.glob("generated_tests/cl/**/*")),
    ]
    commands += [[tester, it] for it in files if it.suffix in (".cl", ".program_test")]
    for command in commands:
        name = str(command[-1].relative_to(root))
        if setting.wants(name):
            output, _ = setting.output_of(*command)
            result = re.search(r'PIGLIT: \{"result": "(\w+)"', output)
            yield name, result[1] if result else "crash"


def clblast_cases(setting: Setting) -> Iterator[Case]:
    """Each routine at each precision is one case, and so is each program as a whole."""
    setting.variables["LD_LIBRARY_PATH"] = str(setting.libraries())
    for program in sorted(setting.folder.glob("root/usr/bin/clblast_test_*")):
        if not setting.wants(program.name):
            continue
        output, has_ended = setting.output_of(program)
        whole = "pass" if has_ended and "Starting tests for" in output else "crash"
        for section in re.sub(r"\x1b\[\d+m", "", output).split("Starting tests for the '")[1:]:
            counts = re.search(r"(\d+) test\(s\) passed.*?(\d+) test\(s\) failed", section, re.S)
            routine = section.partition("'")[0]
            if counts is None or counts[1] == counts[2] == "0":
                yield routine, "skipped"
            else:
                is_clean = counts[2] == "0" and "\\" not in section.partition("margins")[2]
                yield routine, "pass" if is_clean else "failure"
                whole = whole if is_clean else "failure"
        yield program.name, whole


SUITES: dict[str, Callable[[Setting], Iterator[Case]]] = {
    "pyopencl": lambda setting: pytest_cases("pyopencl", setting),
    "loopy": lambda setting: pytest_cases("loopy", setting),
    "piglit": piglit_cases,
    "clblast": clblast_cases,
}


def run(arguments: argparse.Namespace) -> int:
    """Adds the suite's outcomes to those that the folder `out` has already."""
    arguments.out.mkdir(parents=True, exist_ok=True)
    saved = arguments.out / f"{arguments.suite}.json"
    outcomes = json.loads(saved.read_text()) if saved.exists() else {}
    names = None
    if arguments.unless_passed:
        earlier = json.loads((arguments.unless_passed / saved.name).read_text())
        names = {name for name, outcome in earlier.items() if outcome != "pass"}
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "driver.icd").write_text(str(arguments.driver.resolve()))
        variables = os.environ | {"OCL_ICD_VENDORS": scratch, "PYOPENCL_CTX": "0"}
        variables["XDG_CACHE_HOME"] = str(arguments.out.resolve() / "cache")
        setting = Setting(arguments.suites.resolve(), variables, re.compile(arguments.only), names)
        for name, outcome in SUITES[arguments.suite](setting):
            outcomes[name] = outcome
            saved.write_text(json.dumps(outcomes, indent=0))
    return 0


def compare(arguments: argparse.Namespace) -> int:
    files = sorted(arguments.peer.glob("*.json"))
    is_met = bool(files)
    for saved in files:
        peer = json.loads(saved.read_text())
        own_file = arguments.own / saved.name
        own = json.loads(own_file.read_text()) if own_file.exists() else {}
        # A case that the peer did not run, since it passed here, is taken to pass there.
        passed = [name for name, outcome in (own | peer).items() if outcome == "pass"]
        missed = [name for name in passed if own.get(name) != "pass"]
        assumed = len(set(passed) - set(peer))
        print(f"{saved.stem}: {len(passed) - len(missed)} of {len(passed)}", end=" ")
        print(f"({assumed} were not run on the peer)")
        for name in missed:
            print(f"    {own.get(name, 'not run')}: {name}")
        is_met &= len(missed) <= (1 - REQUIRED) * len(passed)
    return 0 if is_met else 1


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    runner = commands.add_parser("run", help="run one suite on one driver")
    runner.add_argument("suite", choices=SUITES)
    runner.add_argument("--driver", type=Path, required=True, help="the driver's library")
    runner.add_argument("--suites", type=Path, required=True, help="the folder of suites")
    runner.add_argument("--out", type=Path, required=True, help="a folder for the outcomes")
    runner.add_argument("--only", default="", help="a pattern that files' names must match")
    runner.add_argument("--unless-passed", type=Path, help="skip what passed in this other run")
    runner.set_defaults(command=run)
    comparer = commands.add_parser("compare", help="list what passes only on the peer")
    comparer.add_argument("peer", type=Path)
    comparer.add_argument("own", type=Path)
    comparer.set_defaults(command=compare)
    arguments = parser.parse_args()
    status: int = arguments.command(arguments)
    return status


if __name__ == "__main__":
    sys.exit(main())
