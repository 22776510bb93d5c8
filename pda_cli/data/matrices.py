"""Feature matrices as domains: .npz, .npy and .mat files, and arrays. Nothing is unpickled."""

import hashlib
import json
import math
import re
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pda_cli.data.names import MISSING
from pda_cli.errors import PdaError
from pda_cli.files import replacing

MATRIX_SUFFIXES = (".npz", ".npy", ".mat")
MAX_VALUES = 3_000_000_000  # in a file: 12 GB in float32
MAX_WIDTH = 32_768
FEATURE_KEYS = ("features", "fts", "feas", "fea", "feats", "x", "data", "embeddings")
LABEL_KEYS = ("labels", "label", "y", "gnd", "target", "targets")

_LABEL_LIKE = re.compile(r"lab|class|true|truth|^y[^a-z]|^gt$")


@dataclass(frozen=True, eq=False)
class Matrix:
    name: str
    rows: np.ndarray  # float32
    ids: list[str]  # what outputs show as each row's path
    labels: list[str] | None
    file: Path | None = None
    columns: list[str] | None = None  # a DataFrame's
    one_hot: bool = False  # its labels are the positions of its ones, from 0
    # `pda features` writes these too.
    backbone: dict[str, Any] | None = None
    image_digests: list[str] | None = None

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.ids)}

    def take(self, ids: Sequence[str]) -> np.ndarray:
        return self.rows[[self._places[name] for name in ids]]

    def digest(self, name: str) -> str:
        """It begins as its image's did, so that training sees the rows in the order that it saw the images."""
        index = self._places[name]
        own = hashlib.sha256(self.rows[index].tobytes()).hexdigest()
        return self.image_digests[index][:32] + own[:32] if self.image_digests else own

    def row(self, name: str) -> np.ndarray:
        return self.rows[self._places[name]]


def from_arrays(name: str, features: Any, labels: Any = None, file: Path | None = None) -> Matrix:
    where = file or f"The {name}"
    values = np.asarray(features.toarray() if hasattr(features, "toarray") else features)
    if values.ndim > 2 and sum(size > 1 for size in values.shape[1:]) <= 1:  # as a pooled convolution gives them
        values = values.reshape(len(values), -1)
    if values.ndim != 2 or not values.size or values.dtype.kind not in "biuf":
        raise PdaError(f"{where}: features must be numbers, a row for each item, not {values.dtype} {values.shape}.")
    labels = None if labels is None else np.asarray(labels)
    one_hot = labels is not None and labels.ndim == 2 and min(labels.shape) > 1
    names = None if labels is None else _label_names(where, _positions(where, labels) if one_hot else labels)
    if names is not None and len(names) != len(values):
        if len(names) != values.shape[1]:
            raise PdaError(f"{where} has {len(names):,} labels for {len(values):,} rows of features.")
        values = values.T  # MATLAB code often keeps an item in each column
    if values.shape[1] > MAX_WIDTH:
        raise PdaError(f"{where} has {values.shape[1]:,} features a row, over the limit of {MAX_WIDTH:,}.")
    with np.errstate(over="ignore"):
        rows = np.ascontiguousarray(values, np.float32)
    digits = len(str(len(rows) - 1))  # so that they sort in order
    ids = [f"{file or name}#{index:0{digits}}" for index in range(len(rows))]
    columns = list(map(str, features.columns)) if hasattr(features, "columns") else None
    return Matrix(name, rows, ids, names, file, columns, one_hot)


def _positions(where: object, labels: np.ndarray) -> np.ndarray:
    for table in (labels, labels.T) if labels.dtype.kind in "biuf" and np.isin(labels, (0, 1)).all() else ():
        if (table.sum(1) == 1).all():
            return table.argmax(1)
    raise PdaError(f"{where}: labels must be one for each row, or one-hot, not of shape {labels.shape}.")


def _label_names(where: object, labels: np.ndarray) -> list[str]:
    names = []
    for index, value in enumerate(labels.ravel().tolist()):
        value = value.item() if isinstance(value, np.ndarray) and value.size == 1 else value  # a MATLAB cell
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        name = (value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)).strip()
        if not isinstance(value, int | str | bytes) or MISSING.fullmatch(name):
            raise PdaError(f"{where}: the label of row {index} is {value!r}. Each must be a whole number or a name.")
        names.append(name)
    return names


def read_matrix(file: Path, labelled: bool = True) -> Matrix:
    try:
        arrays = _read_mat(file) if file.suffix.lower() == ".mat" else _read_numpy(file)
    except NotImplementedError as error:
        raise PdaError(f"{file} is in MATLAB's format 7.3. Save it again with save(..., '-v7').") from error
    except PdaError:
        raise
    except Exception as error:  # NumPy, SciPy and zipfile each have their own
        advice = " Save its labels as numbers or with astype(str)." if "pickle" in str(error) else ""
        raise PdaError(f"{file} cannot be read as a feature file ({error}).{advice}") from error
    found = {key.lower(): value for key, value in arrays.items()}
    features, labels = ([key for key in keys if key in found] for keys in (FEATURE_KEYS, LABEL_KEYS))
    if "indptr" in found:
        raise PdaError(f"{file} is a sparse matrix. Save it with np.savez(..., features=matrix.toarray()).")
    if not features:
        raise PdaError(f"{file} has no array named `features` or `fts`. It has: {', '.join(arrays) or 'none'}.")
    size = found[features[0]].shape[0] if found[features[0]].ndim else 0
    if (
        labelled
        and not labels
        and (others := [key for key in found if _LABEL_LIKE.search(key) and size in found[key].shape])
    ):
        raise PdaError(f"{file} has no `labels`. If {others[0]} holds them, rename it; if not, add --unlabelled.")
    matrix = from_arrays(file.stem, found[features[0]], found[labels[0]] if labels and labelled else None, file)
    return _with_origin(matrix, found) if "pda_backbone" in found else matrix


def _with_origin(matrix: Matrix, arrays: Mapping[str, np.ndarray]) -> Matrix:
    """What `pda features` added, unless the rows have since been cut without it."""
    paths, digests = (
        [str(text).rstrip() for text in arrays.get(key, np.empty(0)).ravel()] for key in ("paths", "digests")
    )
    try:
        backbone = json.loads(str(arrays["pda_backbone"].ravel()[0]))
    except ValueError as error:
        raise PdaError(f"{matrix.file}: pda_backbone is damaged ({error}).") from error
    whole = len(paths) == len(digests) == len(matrix.rows)
    ids = paths if whole and len(set(paths)) == len(paths) else matrix.ids
    backbone = backbone if backbone.get("width") == matrix.rows.shape[1] else None
    return replace(matrix, ids=ids, backbone=backbone, image_digests=digests if whole else None)


def _check_size(file: Path, shapes: Sequence[Sequence[int]]) -> None:
    if (values := sum(map(math.prod, shapes))) > MAX_VALUES:
        raise PdaError(f"{file} holds {values:,} values, over the limit of {MAX_VALUES:,}.")


def _wanted(key: str) -> bool:
    return key.lower() in (*FEATURE_KEYS, "paths", "digests", "pda_backbone", *LABEL_KEYS) or bool(
        _LABEL_LIKE.search(key.lower())
    )


def _read_numpy(file: Path) -> dict[str, Any]:
    if not zipfile.is_zipfile(file):
        rows = np.load(file, mmap_mode="r", allow_pickle=False)
        _check_size(file, [rows.shape])
        return {"features": np.array(rows)}
    with np.load(file, allow_pickle=False) as stored:
        shapes = []
        for key in filter(_wanted, stored.files):
            with stored.zip.open(f"{key}.npy") as member:
                old = np.lib.format.read_magic(member) == (1, 0)
                shape, _, kind = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(
                    member
                )
                # Another program's file names, as objects, are no reason to refuse its features.
                shapes.append(
                    None if kind.hasobject and key == "paths" else (key, (*shape, max(1, kind.itemsize // 8)))
                )
        sizes = dict(filter(None, shapes))
        _check_size(file, list(sizes.values()))
        return {key: stored[key] if key in sizes else np.empty(0) for key in stored.files}


def _read_mat(file: Path) -> dict[str, Any]:
    from scipy.io import loadmat, whosmat

    shapes = {key: shape for key, shape, _ in whosmat(file)}
    wanted = list(filter(_wanted, shapes))
    _check_size(file, [shapes[key] for key in wanted])
    stored = loadmat(file, variable_names=wanted)
    return {key: stored.get(key, np.empty(0)) for key in shapes}


def write_matrix(matrix: Matrix, file: Path) -> None:
    arrays: dict[str, Any] = {"paths": matrix.ids, "digests": matrix.image_digests}
    arrays |= {"pda_backbone": json.dumps(matrix.backbone)} | ({"labels": matrix.labels} if matrix.labels else {})
    with replacing(file) as temporary, temporary.open("wb") as out:
        if file.suffix.lower() == ".mat":
            from scipy.io import savemat

            savemat(out, {"fts": matrix.rows, **arrays})
        else:
            np.savez(out, features=matrix.rows, **arrays)
