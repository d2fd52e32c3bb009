"""Finding the matrix, its names and its ids in a tree of groups: HDF5 or Zarr, AnnData or not."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpupca.errors import InputError
from gpupca.options.reading import ReadOptions
from gpupca.sources.base import Source
from gpupca.sources.files.dense_matrix import DenseMatrix
from gpupca.sources.files.keys import choose_key, is_matrix
from gpupca.sources.files.matrix import MatrixSource, StoredMatrix
from gpupca.sources.files.stored import StoredArray
from gpupca.sources.locations.location import Location
from gpupca.sources.stamp import Stamp, blaming_changes

_SPARSE = ("csr_matrix", "csc_matrix")
_DEEPEST = 32


class Node(NamedTuple):
    attributes: Mapping[str, Any]
    shape: tuple[int, ...] | None = None
    """None for a group."""
    is_numeric_matrix: bool = False


class Tree(Protocol):
    """Paths have no leading slash, and the root's is empty."""

    location: Location
    stamps: list[Stamp]
    """Of the files that hold the arrays given so far, other than the one that was opened."""

    def node(self, path: str) -> Node | None: ...

    def children(self, path: str) -> Sequence[str]: ...

    def array(self, path: str) -> StoredArray: ...


def open_tree(tree: Tree, options: ReadOptions) -> Source:
    with blaming_changes(tree.stamps):
        source = _open_matrix(tree, options)
    source.stamps = tuple(tree.stamps)
    return source


def _open_matrix(tree: Tree, options: ReadOptions) -> Source:
    key = None if options.key is None else str(options.key).strip("/")
    root = tree.node("")
    if root is not None and root.shape is not None:
        if key:
            raise InputError(f"{tree.location.label} is one array, not a group. Leave key out.")
        return _open_array(tree, "", root, options)
    if _is_anndata(tree, root):
        return _open_anndata(tree, key, options)
    path = key if key is not None and _is_data(tree.node(key)) else _choose(tree, key, [""])
    node = _existing(tree, path)
    if node.shape is None:
        return MatrixSource(_matrix(tree, path), options)
    return _open_array(tree, path, node, options)


def array_node(attributes: Mapping[str, Any], shape: tuple[int, ...], dtype: Any) -> Node:
    return Node(attributes, shape, is_matrix(shape, dtype))


def _open_array(tree: Tree, path: str, node: Node, options: ReadOptions) -> Source:
    """gpupca's own outputs carry their names and ids."""
    options = _with_missing_marks(tree.location.label, node, options)
    about = node.attributes.get("gpupca")
    if not isinstance(about, Mapping):
        return MatrixSource(_matrix(tree, path), options)
    names, id_name = about.get("columns"), about.get("id_name")
    ids = None if id_name is None else tree.array(f"{path}/ids".lstrip("/"))
    names = None if names is None else [str(name) for name in names]
    return MatrixSource(_matrix(tree, path), options, names, ids, str(id_name))


def _with_missing_marks(label: str, node: Node, options: ReadOptions) -> ReadOptions:
    """Under the conventions of netCDF and xarray, what is stored need not be what is meant."""
    attributes = node.attributes
    if np.any(attributes.get("scale_factor", 1) != 1) or np.any(attributes.get("add_offset", 0)):
        raise InputError(
            f"{label} holds packed values, with a scale_factor or an add_offset. Open it with "
            "xarray, which unpacks them, and give the variable's .data."
        )
    given = (np.ravel(attributes.get(name, ())) for name in ("_FillValue", "missing_value"))
    marks = [mark for each in given if each.dtype.kind in "iuf" for mark in each.tolist()]
    return replace(options, na_values=[*options.na_values, *filter(np.isfinite, marks)])


def _is_anndata(tree: Tree, root: Node | None) -> bool:
    if root is not None and _text(root, "encoding-type") == "anndata":
        return True
    return all(tree.node(name) is not None for name in ("X", "obs", "var"))


def _open_anndata(tree: Tree, key: str | None, options: ReadOptions) -> Source:
    places = ["X"] if key is None else [f"layers/{key}", key, f"obsm/{key}", f"{key}/X"]
    path = next((place for place in places if _is_data(tree.node(place))), None)
    path = path or _choose(tree, key, ["X", "layers", "obsm", "raw/X"])
    group = path.rpartition("/")[0]
    variables = {"": "var", "layers": "var", "raw": "raw/var"}.get(group)
    names = None if variables is None else _index(tree, variables)[0]
    ids, id_name = _index(tree, "obs") if variables or group == "obsm" else (None, "")
    labels = None if names is None else [str(name) for name in names.read_all().tolist()]
    return MatrixSource(_matrix(tree, path), options, labels, ids, id_name)


def _index(tree: Tree, frame: str) -> tuple[StoredArray | None, str]:
    """The index of one of AnnData's data frames, and its name."""
    node = tree.node(frame)
    name = None if node is None else _text(node, "_index")
    if name is None:
        return None, ""
    path = f"{frame}/{name}"
    if _existing(tree, path).shape is None:
        # Text that may have missing values is a group.
        path += "/values"
    return tree.array(path), "" if name == "_index" else name


def _matrix(tree: Tree, path: str) -> StoredMatrix:
    node = _existing(tree, path)
    if node.shape is not None:
        return DenseMatrix(tree.array(path))
    from gpupca.sources.files.sparse_matrix import Compressed, from_compressed

    arrays = Compressed(*(tree.array(f"{path}/{name}".lstrip("/")) for name in Compressed._fields))
    return from_compressed(arrays, _shape(node), by_rows=_layout(node) == "csr_matrix")


def _choose(tree: Tree, key: str | None, groups: Sequence[str]) -> str:
    nodes = {path: node for group in groups for path, node in _walk(tree, group)}
    shapes = {path: _shape(node) for path, node in nodes.items()}
    matrices = [path for path, node in nodes.items() if node.is_numeric_matrix or _layout(node)]
    return choose_key(tree.location.label, key, shapes, matrices)


def _walk(tree: Tree, path: str) -> Iterator[tuple[str, Node]]:
    node = tree.node(path)
    if node is not None and _is_data(node):
        yield path, node
    elif node is not None and path.count("/") < _DEEPEST:
        for name in tree.children(path):
            yield from _walk(tree, f"{path}/{name}".lstrip("/"))


def _existing(tree: Tree, path: str) -> Node:
    node = tree.node(path)
    if node is None:
        raise KeyError(f"{path} is missing")
    return node


def _is_data(node: Node | None) -> bool:
    return node is not None and (node.shape is not None or _layout(node) is not None)


def _layout(node: Node) -> str | None:
    """AnnData before 0.7 named these attributes h5sparse_format and h5sparse_shape."""
    layout = _text(node, "encoding-type") or f"{_text(node, 'h5sparse_format')}_matrix"
    return layout if node.shape is None and layout in _SPARSE else None


def _shape(node: Node) -> tuple[int, ...]:
    if node.shape is not None:
        return node.shape
    name = "shape" if "shape" in node.attributes else "h5sparse_shape"
    return tuple(int(extent) for extent in node.attributes[name])


def _text(node: Node, name: str) -> str | None:
    value = node.attributes.get(name)
    return value.decode() if isinstance(value, bytes) else value if isinstance(value, str) else None
