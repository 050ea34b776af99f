"""A fit as one netCDF file: arrays in groups, and the declaration as JSON. Nothing in it is code."""

from __future__ import annotations

import hashlib
import io
import json
import os
import re
import struct
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from probcdm._version import __version__
from probcdm.data import Responses
from probcdm.data.attempts import Attempts, Order, Timing
from probcdm.data.coding import Coding
from probcdm.data.labels import as_labels
from probcdm.data.origin import Origin
from probcdm.data.survey import Survey
from probcdm.errors import DataError
from probcdm.files import atomic, expanded
from probcdm.inference import Estimate
from probcdm.models import Model
from probcdm.result.io.declaration import describe, rebuild

FORMAT = 2
BY_DRAW = ("posterior", "sample_stats")  # groups whose arrays are by chain and draw
Arrays = dict[str, dict[str, np.ndarray]]


class Saved(NamedTuple):
    """What a file holds of a fit."""

    model: Model
    data: Responses
    estimate: Estimate
    prior: bool
    seed: int | None


def _digest(header: str, arrays: Arrays) -> str:
    digest = hashlib.sha256(header.encode())
    for group in sorted(arrays):
        for name in sorted(arrays[group]):
            digest.update(np.ascontiguousarray(arrays[group][name]).data)
    return digest.hexdigest()


def _json(content: Any) -> str:
    return json.dumps(content, default=lambda value: value.tolist())


def _json_bytes(content: Any) -> np.ndarray:
    return np.frombuffer(_json(content).encode(), dtype=np.uint8)


def _coding(coding: Coding, items: pd.Index) -> list[Any]:
    return [None if coding.most.empty else coding.full_marks(items), coding.keys(items), coding.options]


def _covariate(column: pd.Series) -> list[Any]:
    return [column.cat.codes, column.cat.categories] if column.dtype == "category" else [column]


def _survey(labels: dict[str, Any], replicates: np.ndarray | None) -> Survey:
    covariates, clusters = labels.get("covariates") or {}, labels.get("clusters")
    columns = {name: pd.Categorical.from_codes(*own) if own[1:] else own[0] for name, own in covariates.items()}
    return Survey(
        pd.DataFrame(columns) if columns else None, clusters and pd.Series(clusters[1], name=clusters[0]), replicates
    )


def _answers(data: Responses) -> dict[str, np.ndarray]:
    covariates, clusters = data.survey.covariates, data.survey.clusters
    labels = {
        "students": data.students,
        "carried": {name: as_labels(pd.Index(column)) for name, column in data.carried.items()},
        "groups": None if data.groups is None else [data.groups.name, data.groups],
        "clusters": None if clusters is None else [clusters.name, clusters],
        "covariates": None if covariates is None else {name: _covariate(own) for name, own in covariates.items()},
        "repeats": [data.repeats, data.kept],
        "coding": data.coding and _coding(data.coding, data.items),
    }
    arrays = {"marks": data.marks.data, "items": data.marks.indices, "starts": data.marks.indptr}
    arrays["labels"] = _json_bytes(labels)
    weights = {"weights": data.weights, "replicates": data.survey.replicates}
    return arrays | {name: own for name, own in weights.items() if own is not None}


def _origin(origin: Origin) -> dict[str, np.ndarray]:
    labels = {name: own for name, own in vars(origin).items() if name != "together"}
    return {"together": origin.together, "labels": _json_bytes(labels)}


def _read_origin(arrays: dict[str, np.ndarray]) -> Origin:
    labels = json.loads(arrays["labels"].tobytes())
    return Origin(together=arrays["together"], **labels | {k: np.array(labels[k]) for k in ("measured", "mastered")})


def _attempts(log: Attempts) -> dict[str, np.ndarray]:
    """Whole numbers take their smallest unsigned type. Row labels that are not numbers become text."""
    numbered = isinstance(log.source, pd.RangeIndex)
    labels = {
        "source": None if numbered else as_labels(log.source.to_flat_index()),
        "range": [log.source.start, log.source.stop, log.source.step] if numbered else None,
        "occasions": log.occasions,
        "order": [log.explicit, log.doubt],
    }
    whole = {name: getattr(log, name) for name in ("student", "item", "right", "position", "rank", "occasion")}
    arrays = {k: v.astype(np.min_scalar_type(int(v.max(initial=0)))) for k, v in whole.items() if v is not None}
    arrays["labels"] = _json_bytes(labels)
    return arrays | {name: own for name, own in (("seconds", log.seconds), ("mark", log.mark)) if own is not None}


def _log(arrays: dict[str, np.ndarray]) -> Attempts:
    labels = json.loads(arrays["labels"].tobytes())
    whole = {name: own.astype(np.int32) for name, own in arrays.items() if name not in ("labels", "seconds", "mark")}
    return Attempts(
        whole["student"],
        whole["item"],
        whole["right"] > 0,
        pd.RangeIndex(*labels["range"]) if labels["range"] else pd.Index(labels["source"]),
        whole["position"],
        Timing(Order(whole["rank"], arrays.get("seconds"), *labels["order"])),
        whole.get("occasion"),
        labels["occasions"] and pd.Index(labels["occasions"]),
        arrays.get("mark"),
    )


def _responses(stored: Arrays, items: pd.Index, notes: list[str]) -> Responses:
    arrays, attempts = stored["answers"], _log(stored["attempts"]) if "attempts" in stored else None
    labels = json.loads(arrays["labels"].tobytes())
    students = pd.Index(labels["students"])
    marks = sparse.csr_array((arrays["marks"], arrays["items"], arrays["starts"]), (len(students), len(items)))
    carried = pd.DataFrame(labels["carried"], index=students) if labels["carried"] else pd.DataFrame()
    groups = labels["groups"] and pd.Series(labels["groups"][1], name=labels["groups"][0])
    data = Responses(students, items, marks, carried, arrays.get("weights"), groups, tuple(notes))
    repeats, kept = labels.get("repeats", (None, ""))
    if labels.get("coding"):
        most, key, options = labels["coding"]
        most, key = pd.Series(most, most and items, dtype=float), pd.Series(key, items, dtype=object)
        data = replace(data, coding=Coding(most, False, key[key != ""], pd.Index(options, dtype=object)))
    data = replace(data, origin=_read_origin(stored["origin"])) if "origin" in stored else data
    return replace(
        data, attempts=attempts, repeats=repeats, kept=kept, survey=_survey(labels, arrays.get("replicates"))
    )


def write(fit: Saved, path: str | os.PathLike[str]) -> None:
    import h5netcdf

    estimate = fit.estimate
    tensors = {"posterior": estimate.draws, "sample_stats": estimate.stats, "spread": estimate.spread}
    tensors["learnt"] = estimate.learnt
    data = fit.data.as_declared()
    arrays: Arrays = {"answers": _answers(data)}
    if data.origin is not None:
        arrays["origin"] = _origin(data.origin)
    if data.attempts is not None:
        arrays["attempts"] = _attempts(data.attempts)
    names = {}
    for group, tables in tensors.items():
        names[group] = {name: name.replace("/", "\N{DIVISION SLASH}") for name in tables}
        arrays[group] = {}
        for name, table in tables.items():
            table = table.to(torch.int8) if table.dtype == torch.bool else table
            table = table if group not in BY_DRAW else table.unflatten(0, (estimate.chains, -1))
            arrays[group][names[group][name]] = table.cpu().numpy()
    engine = {
        name: getattr(estimate, name) for name in ("converged", "method", "chains", "history", "info", "variational")
    }
    header = _json(
        {
            "model": describe(fit.model),
            "engine": engine,
            "names": names,
            "prior": fit.prior,
            "seed": fit.seed,
            "notes": fit.data.notes,
        }
    )
    image = io.BytesIO()  # HDF5 crashes after a write of its own fails, so it never sees the disk
    with h5netcdf.File(image, "w") as file:
        file.attrs.update(probcdm_format=FORMAT, probcdm_version=__version__, declaration=header)
        file.attrs["sha256"] = _digest(header, arrays)
        for group, own in arrays.items():
            if not own:
                continue
            folder = file.create_group(group)
            leading = ["chain", "draw"] if group in BY_DRAW else []
            for name, size in zip(leading, next(iter(own.values())).shape, strict=False):
                folder.dimensions[name] = size
                folder.create_variable(name, [name], data=np.arange(size))  # a scale, so outside the digest
            for name, array in own.items():
                dimensions = leading + [f"{name}_dim_{i}" for i in range(array.ndim - len(leading))]
                variable = folder.create_variable(name, dimensions, data=array)
                if leading and array.dtype == np.int8:
                    variable.attrs["dtype"] = "bool"  # xarray's mark; ArviZ takes "diverging" as a mask
    with atomic(path) as draft:
        draft.write_bytes(image.getbuffer())


def _heaps_are_whole(content: bytes) -> bool:
    """Whether the objects in each of HDF5's global heaps fill it exactly.

    The heaps hold the text attributes. They have no checksum, and HDF5 walks a broken one for ever.
    """
    for heap in re.finditer(rb"GCOL\x01...(.{5}\0{3})", content, re.DOTALL):
        at, end = heap.end(), heap.start() + int.from_bytes(heap[1], "little")
        while at + 16 <= end <= len(content):
            index, size = struct.unpack_from("<H6xQ", content, at)
            step = 16 + (size + 7) // 8 * 8 if index else size  # object 0 is the free space, with its header
            if not 16 <= step <= end - at:
                return False
            at += step
    return True


def _read(path: Path) -> tuple[dict[str, Any], Arrays]:
    import h5py

    try:
        if not path.is_file():
            raise DataError(f"{path} is not a file. Check the name and the folder.")
        content = path.read_bytes()  # whatever lock another program's HDF5 holds
    except OSError as error:
        raise DataError(
            f"{path} cannot be read: {error.strerror}. Check its permissions, and close any program that holds it."
        ) from error
    damaged = f"{path} is damaged, or is not a fit that probcdm saved. Copy it again, or fit again."
    if not _heaps_are_whole(content):
        raise DataError(damaged)
    try:
        with h5py.File(io.BytesIO(content), "r") as file:
            attributes = dict(file.attrs)
            if attributes["probcdm_format"] > FORMAT:
                raise DataError(
                    f"{path} was saved by probcdm {attributes['probcdm_version']}, in a newer format than this "
                    f"version ({__version__}) reads. Upgrade probcdm."
                )
            arrays = {
                group: {name: table[...] for name, table in folder.items() if not table.is_scale}
                for group, folder in file.items()
            }
            intact = _digest(attributes["declaration"], arrays) == attributes["sha256"]
    except DataError:
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, AttributeError, OverflowError) as error:
        raise DataError(damaged) from error
    if not intact:
        raise DataError(damaged)
    header = json.loads(attributes["declaration"])
    return _from_format_1(header) if attributes["probcdm_format"] == 1 else header, arrays


def _from_format_1(header: dict[str, Any]) -> dict[str, Any]:
    """It had no extensions or learnt priors, told a variational fit by its name, and kept settings that did nothing."""
    model, engine = header["model"], header["engine"]
    model["extended"], model["reason"], engine["variational"] = [], "", engine["method"].endswith("SVI")
    header["names"]["learnt"] = {}  # its parts state their fixed priors
    if model["options"].get("pooling"):
        del model["options"]["penalty"]
    for part in model["parts"].get("structure", []):
        if part.get("name") == "network" and not part["settings"]["ability"]:
            part["settings"] = {k: v for k, v in part["settings"].items() if k not in ("nodes", "reach", "slope")}
    return header


def read(path: str | os.PathLike[str], device: torch.device, parts: dict[str, Any]) -> Saved:
    header, arrays = _read(expanded(path))
    model = rebuild(header["model"], parts)

    def tensors(group: str) -> dict[str, torch.Tensor]:
        own = {name: torch.as_tensor(arrays[group][key], device=device) for name, key in header["names"][group].items()}
        own = {name: table.bool() if table.dtype == torch.int8 else table for name, table in own.items()}
        return own if group not in BY_DRAW else {name: table.flatten(0, 1) for name, table in own.items()}

    estimate = Estimate(
        tensors("posterior"),
        spread=tensors("spread"),
        stats=tensors("sample_stats"),
        learnt=tensors("learnt"),
        **header["engine"],
    )
    data = model.qmatrix.encoded(_responses(arrays, model.qmatrix.by_item.items, header["notes"]), model.temporal)
    return Saved(model, data, estimate, header["prior"], header["seed"])
