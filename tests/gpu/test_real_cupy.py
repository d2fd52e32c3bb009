"""What can be checked against the real CuPy and NVRTC with no GPU."""

import ast
import importlib
import inspect
import re
import sys
from pathlib import Path

import pytest

import gpupca
from tests.support.stand_in.modules import MODULES

PACKAGE = Path(gpupca.__file__).parent
KERNELS = sorted((PACKAGE / "backends" / "cuda").glob("*.cu"))
POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
# Classes whose instances the stand-in makes for itself, with arguments of its own.
NEVER_CONSTRUCTED = {"ndarray", "Event", "sparray"}

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="dev installs CuPy on Linux only")


@pytest.fixture(scope="module")
def cupy():
    return pytest.importorskip("cupy")


def real_module(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        # Importing it loads a CUDA library that is too large for CI, so read its source.
        return SourceOnly(name)


class SourceOnly:
    def __init__(self, name):
        root = Path(importlib.import_module("cupy").__file__).parents[1]
        path = root.joinpath(*name.split("."))
        self._files = sorted(path.glob("*.py")) if path.is_dir() else [path.with_suffix(".py")]

    def __getattr__(self, name):
        for file in self._files:
            for node in ast.parse(file.read_text("utf-8")).body:
                if isinstance(node, ast.FunctionDef) and node.name == name:
                    return from_arguments(node.args)
                if isinstance(node, ast.ClassDef) and node.name == name:
                    start = next(n for n in node.body if getattr(n, "name", "") == "__init__")
                    del start.args.args[0]
                    return from_arguments(start.args)
        raise AttributeError(name)


def from_arguments(arguments):
    """A function with these parameters. Only the presence of a default matters."""
    arguments.defaults = [ast.Constant(None) for _ in arguments.defaults]
    arguments.kw_defaults = [default and ast.Constant(None) for default in arguments.kw_defaults]
    return eval(f"lambda {ast.unparse(arguments)}: None")


def signature_of(function):
    """Compiled functions state theirs on the first line of the docstring, with C types."""
    try:
        return inspect.signature(function)
    except ValueError:
        listed = re.search(r"\((.*)\)", function.__doc__.splitlines()[0])[1]
        names = re.sub(r"(?:\w+ )+(?=\w)", "", listed)
        return inspect.signature(eval(f"lambda {names}: None"))


def assert_takes_the_same(own, real, label):
    """Every call that the stand-in accepts means the same to CuPy."""
    ours, theirs = inspect.signature(own), signature_of(real)
    if any(item.kind is item.VAR_POSITIONAL for item in ours.parameters.values()):
        assert any(item.kind is item.VAR_POSITIONAL for item in theirs.parameters.values()), label
        return
    order = [name for name, item in ours.parameters.items() if item.kind in POSITIONAL]
    assert order == list(theirs.parameters)[: len(order)], label
    required = [name for name, item in ours.parameters.items() if item.default is item.empty]
    for names in (required, ours.parameters):
        theirs.bind(**dict.fromkeys(names))


@pytest.mark.parametrize("module", MODULES)
def test_the_stand_in_offers_only_what_cupy_has(cupy, module):
    real = real_module(module)
    for name, own in vars(MODULES[module]).items():
        if name.startswith("_") or inspect.ismodule(own):
            continue
        label = f"{module}.{name}"
        if name == "LinearOperator":
            # The class hands these arguments on to a private subclass.
            assert_takes_the_same(own, SourceOnly(module)._CustomLinearOperator, label)
            continue
        theirs = getattr(real, name)
        if isinstance(own, int):
            assert own == theirs, label
        elif isinstance(theirs, cupy.ufunc):
            assert own.__qualname__.startswith("_ufunc"), label
        elif name not in NEVER_CONSTRUCTED:
            assert_takes_the_same(own, theirs, label)
        for member, method in inspect.getmembers(own) if inspect.isclass(own) else ():
            if not member.startswith("_"):
                assert hasattr(theirs, member), f"{label}.{member}"
                if inspect.isfunction(method):
                    assert_takes_the_same(method, getattr(theirs, member), f"{label}.{member}")


def test_every_cupy_name_in_the_source_is_in_the_stand_in():
    """With the test above, this also covers the lines that no test runs."""
    pattern = r"\b(cupyx?|xp|runtime|cublas|cusparse)((?:\.\w+)+)"
    roots = MODULES | {
        "xp": MODULES["cupy"],
        "runtime": MODULES["cupy.cuda.runtime"],
        "cublas": MODULES["cupy_backends.cuda.libs.cublas"],
        "cusparse": MODULES["cupy_backends.cuda.libs.cusparse"],
    }
    found = 0
    for file in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if not isinstance(node, ast.Attribute):
                continue
            text = re.sub(r"^[\w.]+\.xp\b", "xp", ast.unparse(node))
            match = re.fullmatch(pattern, text)
            if match and (match[1] != "runtime" or file.parent.name == "cuda"):
                value = roots[match[1]]
                for name in match[2][1:].split("."):
                    assert hasattr(value, name), f"{file.name} uses {text}"
                    value = getattr(value, name)
                found += 1
    assert found > 50


@pytest.mark.parametrize("architecture", [75, 90])
@pytest.mark.parametrize("kernel", KERNELS, ids=lambda path: path.stem)
def test_kernels_compile_and_keep_their_values_in_registers(cupy, kernel, architecture):
    from cuda.pathfinder import find_nvidia_header_directory
    from cupy.cuda import nvrtc

    from gpupca.backends.cuda.kernels import source
    from gpupca.support.arrays import FLOAT32, FLOAT64

    headers = find_nvidia_header_directory("cudart")
    options = [f"-arch=sm_{architecture}", f"-I{headers}", "-ftz=true", "--ptxas-options=-v"]
    for precision in (FLOAT32, FLOAT64):
        program = nvrtc.createProgram(source(kernel.stem, precision), kernel.name, [], [])
        try:
            nvrtc.compileProgram(program, options)
        finally:
            log = nvrtc.getProgramLog(program)
            print(log)
        assert kernel.stem.encode() in nvrtc.getCUBIN(program)
        nvrtc.destroyProgram(program)
        assert "warning" not in log
        assert "0 bytes stack frame, 0 bytes spill stores" in log
