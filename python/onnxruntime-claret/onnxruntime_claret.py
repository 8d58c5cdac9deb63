"""Makes claret's `onnxruntime` the one that is found, even beside ONNX Runtime's own.

Packages that depend on `onnxruntime` bring that with them. `onnxruntime_claret.pth` calls `install`
as each interpreter starts, so this imports nothing that is not loaded by then.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from importlib.machinery import ModuleSpec
    from importlib.metadata import Distribution, DistributionFinder

NAME = "onnxruntime"


class PackageFinder:
    """Finds the package, before any other finder does."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        """claret's package, with the submodules of any ONNX Runtime that it hides."""
        if name != NAME:
            return None
        from importlib.machinery import PathFinder
        from importlib.util import spec_from_file_location

        hidden = PathFinder.find_spec(NAME)
        folders = list(hidden.submodule_search_locations or []) if hidden else []
        file = os.path.join(os.path.dirname(__file__), f"{NAME}.py")  # noqa: PTH118, PTH120
        return spec_from_file_location(NAME, file, submodule_search_locations=folders)


class VersionFinder:
    """Answers programs that ask whether the distribution `onnxruntime` is installed, if none is."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        """It finds no modules."""

    @staticmethod
    def find_distributions(
        context: "DistributionFinder.Context | None" = None,
    ) -> "Iterable[Distribution]":
        """This distribution, when the other is asked for by name."""
        if context is None or context.name != NAME:
            return []
        from importlib.metadata import distributions

        return distributions(name="onnxruntime-claret", path=context.path)


def install() -> None:
    """Adds both finders, once."""
    if PackageFinder not in sys.meta_path:
        sys.meta_path.insert(0, PackageFinder)
        sys.meta_path.append(VersionFinder)
