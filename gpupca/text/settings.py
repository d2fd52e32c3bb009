"""The choices in training a text classifier, with their defaults and checks."""

import math
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import NoReturn

from gpupca.errors import OptionError
from gpupca.options.fit import Options, is_whole
from gpupca.options.progress import ProgressCallback

METHODS = {
    "all": "All terms",
    "mi": "MI on terms",
    "ig": "IG on terms",
    "chi": "CHI on terms",
    "df": "DF on terms",
    "pca": "PCA alone",
    "pca-cfea": "PCA-CFEA",
}
WEIGHTINGS = ("tfidf", "df")


@dataclass(frozen=True)
class Settings:
    """`TextClassifier` describes the fields."""

    n_features: int = 300
    _: KW_ONLY
    method: str = "pca-cfea"
    weighting: str = "tfidf"
    max_terms: int = 10_000
    C: float = 4.0
    device: str = "auto"
    memory: int | str | None = None
    random_state: int | None = 0
    progress: ProgressCallback | bool | None = None

    def __post_init__(self) -> None:
        for name in ("n_features", "max_terms"):
            if not (is_whole(getattr(self, name)) and getattr(self, name) >= 1):
                self._refuse(name, "a whole number from 1")
        for name, choices in (("method", tuple(METHODS)), ("weighting", WEIGHTINGS)):
            if getattr(self, name) not in choices:
                self._refuse(name, "one of " + ", ".join(map(repr, choices)))
        if not (isinstance(self.C, Real) and 0 < self.C < math.inf):
            self._refuse("C", "a positive number")
        # The engine's options are checked now, not after minutes of segmenting.
        Options(
            device=self.device,
            memory=self.memory,
            random_state=self.random_state,
            progress=self.progress,
        )

    def _refuse(self, name: str, allowed: str) -> NoReturn:
        raise OptionError(f"{name}={getattr(self, name)!r} is not allowed. Give {allowed}.")
