"""A gallery of named vectors in one file, searched through FAISS."""

import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from torchreid_occ import tensor_file
from torchreid_occ.errors import UserError, first_few
from torchreid_occ.extras import require
from torchreid_occ.files import PathLike

MIN_APPROXIMATE = 1000
TARGET_RECALL = 0.97
_SAMPLES_PER_CELL = 40
_KIND = "index"


class Match(NamedTuple):
    name: str
    similarity: float


class Gallery:
    """Holds one model's unit vectors. `model` is that model's fingerprint, which every use must give again."""

    def __init__(self, model: str, dimension: int) -> None:
        self._faiss = require("faiss", "search")
        self.model = model
        self._index = self._faiss.IndexIDMap(self._faiss.IndexFlatIP(dimension))
        self._ids: dict[str, int] = {}
        self._names: list[str | None] = []

    def __len__(self) -> int:
        return len(self._ids)

    @property
    def names(self) -> list[str]:
        return list(self._ids)

    @property
    def is_approximate(self) -> bool:
        return hasattr(self._index, "nprobe")

    def add(self, names: Sequence[str], vectors: np.ndarray) -> None:
        """A name that is already there gets the new vector."""
        vectors = self._unit_vectors(vectors)
        if len(set(names)) != len(vectors) or len(names) != len(vectors):
            raise UserError(f"{len(vectors)} vectors need as many distinct names; got {len(set(names))}.")
        self.remove([name for name in names if name in self._ids])
        ids = range(len(self._names), len(self._names) + len(names))
        self._index.add_with_ids(vectors, np.array(ids, np.int64))
        self._ids.update(zip(names, ids, strict=True))
        self._names += names

    def remove(self, names: Sequence[str]) -> None:
        if absent := [name for name in names if name not in self._ids]:
            raise UserError(f"The gallery does not hold {first_few(absent)}.")
        if ids := [self._ids.pop(name) for name in dict.fromkeys(names)]:
            self._index.remove_ids(np.array(ids, np.int64))
        for number in ids:
            self._names[number] = None

    def search(self, vectors: np.ndarray, top: int = 10) -> list[list[Match]]:
        """Each query's most similar entries, the best first. Similarity is the cosine."""
        similarities, ids = self._index.search(self._unit_vectors(vectors), max(1, min(top, len(self))))
        return [
            [Match(str(self._names[number]), score) for score, number in zip(*row, strict=True) if number >= 0]
            for row in zip(similarities.tolist(), ids.tolist(), strict=True)
        ]

    def make_approximate(self) -> float:
        """Cluster the vectors and keep a byte for each number. Gives the recall@10 of a sample against exact search."""
        if self.is_approximate or len(self) < MIN_APPROXIMATE:
            raise UserError(f"Only an exact gallery of {MIN_APPROXIMATE:,} or more images can be made approximate.")
        faiss, rng = self._faiss, np.random.default_rng(0)
        vectors, ids = self._index.index.reconstruct_n(0, len(self)), faiss.vector_to_array(self._index.id_map)
        cells = min(round(3 * math.sqrt(len(self))), len(self) // _SAMPLES_PER_CELL)
        index = faiss.index_factory(self._index.d, f"IVF{cells},SQ8", faiss.METRIC_INNER_PRODUCT)
        index.cp.niter = 10
        index.train(vectors[rng.permutation(len(self))[: _SAMPLES_PER_CELL * cells]])
        index.add_with_ids(vectors, ids)
        sample = vectors[rng.permutation(len(self))[:300]]
        exact = self._index.search(sample, 11)[1][:, 1:]  # less the sample's own vector, which is always found
        while True:
            recall = float((index.search(sample, 11)[1][:, :, None] == exact[:, None]).any(1).mean())
            if recall >= TARGET_RECALL or index.nprobe >= cells:
                break
            index.nprobe = min(cells, math.ceil(index.nprobe * 1.4))
        self._use(index)
        return recall

    def save(self, path: PathLike) -> None:
        names = np.frombuffer(bytearray(json.dumps(self._names).encode()), np.uint8)
        tensors = {
            "faiss": torch.from_numpy(self._faiss.serialize_index(self._index)),
            "names": torch.from_numpy(names),
        }
        tensor_file.write(path, _KIND, {"model": self.model}, tensors)

    @classmethod
    def load(cls, path: PathLike, model: str) -> "Gallery":
        header, tensors = tensor_file.read(path, _KIND)
        if header["model"] != model:
            raise UserError(
                f"{path} was made by model {header['model']}, and this is {model}. Vectors of two models cannot be "
                "compared: use the weights that made it, or index the images again."
            )
        gallery = cls(model, 1)
        gallery._use(gallery._faiss.deserialize_index(tensors["faiss"].numpy()))
        gallery._names = json.loads(tensors["names"].numpy().tobytes())
        gallery._ids = {name: number for number, name in enumerate(gallery._names) if name is not None}
        return gallery

    def _use(self, index: Any) -> None:
        self._index = index
        if self.is_approximate:
            index.parallel_mode = 1  # threads share the cells, so that one query uses them all

    def _unit_vectors(self, vectors: Any) -> np.ndarray:
        vectors = np.ascontiguousarray(vectors, np.float32)
        if vectors.shape[1:] != (self._index.d,) or not np.allclose(np.einsum("nd,nd->n", vectors, vectors), 1, 0.01):
            raise UserError(f"The gallery takes (N, {self._index.d}) unit vectors; got shape {vectors.shape}.")
        return vectors
