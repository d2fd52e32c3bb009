"""From documents to counts of their terms.

Arrow's string kernels and the Chinese segmenter release the GIL, so threads share the work.
"""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from gpupca.errors import InputError
from gpupca.support.arrays import Array
from gpupca.support.extras import needs_extra
from gpupca.support.threads import blas_limit

# In characters. Large batches repeat fewer words between them; small ones keep every core busy.
_SMALLEST_BATCH, _LARGEST_BATCH = 1 << 16, 1 << 21
_BATCHES_PER_THREAD = 4
_NOT_HAN = r"\P{Han}+"
_HAN_OR_PUNCTUATION = r"(?:\p{Han}|[^\pL\pM\pN ])+"


@dataclass(frozen=True)
class TermCounts:
    """How often each term occurs in each document."""

    matrix: Array
    """Sparse, documents x terms."""
    terms: list[str]


def count_terms(texts: Iterable[str]) -> TermCounts:
    """A term is a Chinese word, or a run of other letters and digits in lower case."""
    threads = blas_limit.threads()
    batches = _batches(document_list(texts), threads * _BATCHES_PER_THREAD)
    with ThreadPoolExecutor(threads) as pool:
        blocks, words = zip(*pool.map(_count_batch, batches), strict=True)
    merged = pa.concat_arrays(words).dictionary_encode()
    columns, width = merged.indices.to_numpy(), len(merged.dictionary)
    starts = np.cumsum([0, *map(len, words)])
    matrix = scipy.sparse.vstack(
        [
            scipy.sparse.csr_array(
                (block.data, columns[start:][block.indices], block.indptr), (block.shape[0], width)
            )
            for block, start in zip(blocks, starts, strict=False)
        ],
        format="csr",
    )
    # Arrow took accents apart, because only its newer releases can put them together.
    terms = [unicodedata.normalize("NFC", word) for word in merged.dictionary.to_pylist()]
    return TermCounts(matrix, terms)


def document_list(texts: Iterable[str]) -> list[str]:
    if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
        raise InputError(
            f"The documents were given as one {type(texts).__name__}. Give a list of strings, "
            "even for a single document."
        )
    if len(shape := getattr(texts, "shape", [0])) != 1:
        raise InputError(f"The documents have the shape {shape}. Give one column of strings.")
    documents = list(texts)
    if not documents:
        raise InputError("There are no documents. Give at least one.")
    for position, document in enumerate(documents):
        if not isinstance(document, str):
            raise InputError(
                f"Document {position} is {document!r:.40}, not a string. Give '' for an empty "
                "document, and decode bytes first."
            )
    return documents


def _batches(documents: Sequence[str], count: int) -> Iterator[Sequence[str]]:
    limit = min(max(sum(map(len, documents)) // count, _SMALLEST_BATCH), _LARGEST_BATCH)
    start = size = 0
    for stop, document in enumerate(documents, 1):
        size += len(document) + 1
        if size >= limit or stop == len(documents):
            yield documents[start:stop]
            start, size = stop, 0


def _count_batch(documents: Sequence[str]) -> tuple[Array, pa.Array]:
    """Counts over the batch's own words, and those words."""
    # Half an emoji, which cutting a message short leaves behind, has no UTF-8 form.
    text = pa.array([document.encode(errors="replace") for document in documents], pa.large_utf8())
    text = pc.utf8_lower(pc.utf8_normalize(text, "NFKD"))
    lists = pc.ascii_split_whitespace(_spaced_words(text))
    tokens = lists.values.dictionary_encode()
    # Splitting leaves an empty token where a document starts or ends with a space.
    ones = (pc.binary_length(lists.values).to_numpy() > 0).astype(np.float32)
    counts = scipy.sparse.csr_array(
        (ones, np.array(tokens.indices), np.array(lists.offsets)),
        (len(documents), len(tokens.dictionary)),
    )
    counts.sum_duplicates()
    counts.eliminate_zeros()
    return counts.copy(), tokens.dictionary


def _spaced_words(text: pa.Array) -> pa.Array:
    """Each document as words between spaces. Its Chinese words come last: order does not count."""
    others = pc.replace_substring_regex(text, _HAN_OR_PUNCTUATION, " ")
    # The segmenter sees Han characters alone, since it would cut "café" or "привет" to pieces.
    chinese = "\n".join(pc.replace_substring_regex(text, _NOT_HAN, " ").to_pylist())
    if not chinese.strip():
        return others
    with needs_extra("text", "Segmenting Chinese"):
        import rjieba
    words = pa.array(" ".join(rjieba.cut(chinese)).split("\n"), text.type)
    return pc.binary_join_element_wise(others, words, pa.scalar(" ", text.type))
