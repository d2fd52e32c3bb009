"""What a client may send. The options are those of the library, read from its own definitions."""

import dataclasses
from collections.abc import Callable, Sequence
from types import UnionType
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Literal,
    Self,
    TypeAlias,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    create_model,
    model_validator,
)
from pydantic_core import PydanticSerializationError

from gpupca.options.fit import Options
from gpupca.options.reading import ReadOptions

_Item = TypeVar("_Item")
# One bad item is enough to report; describing a million would hold the server up.
Items: TypeAlias = Annotated[list[_Item], Field(fail_fast=True)]
Uri: TypeAlias = Annotated[str, Field(min_length=1, max_length=4096)]
ScoresFormat: TypeAlias = Literal["npy", "csv", "parquet"]

# These would let a client choose code, credentials or a machine.
_NOT_FOR_CLIENTS = ("progress", "client", "storage_options", "policy")
_JSON_TYPES = {"weights": Sequence[float] | str | None, "na_values": Sequence[str | int | float]}


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


def _derive(options_type: type[Options] | type[ReadOptions]) -> type[_Strict]:
    hints = get_type_hints(options_type) | _JSON_TYPES
    fields: dict[str, Any] = {}
    for field in dataclasses.fields(options_type):
        if field.name not in _NOT_FOR_CLIENTS:
            check = AfterValidator(_checker(options_type, field.name))
            default = [] if field.default == () else field.default
            fields[field.name] = (
                Annotated[_as_json(hints[field.name]), check],
                Field(default, description=field.metadata["help"]),
            )
    return create_model(options_type.__name__, __base__=_Strict, **fields)


def _checker(options_type: Callable[..., object], name: str) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        options_type(**{name: value})
        return value

    return check


def _as_json(hint: Any) -> Any:
    if get_origin(hint) in (Union, UnionType):
        return Union[tuple(map(_as_json, get_args(hint)))]  # noqa: UP007
    if get_origin(hint) is Sequence:
        return Items[get_args(hint)[0]]  # type: ignore[misc]
    return hint


if TYPE_CHECKING:

    class _ReadFields(_Strict): ...

    class _FitFields(_Strict):
        n_components: int | float | None
        device: str

else:
    _ReadFields, _FitFields = _derive(ReadOptions), _derive(Options)


class Dataset(_ReadFields):
    """A reference to data, with the options of `gpupca.open`."""

    uri: Uri | Annotated[Items[Uri], Field(min_length=1, max_length=10_000)] = Field(
        description="A path under a data root, the uri of an upload, or a URL under an allowed "
        "prefix. Several are read one below the other."
    )

    @property
    def uris(self) -> list[str]:
        return [self.uri] if isinstance(self.uri, str) else self.uri


class _JobFields(_Strict):
    scores_format: ScoresFormat = Field(
        "npy", description="The file type of the scores. csv and parquet carry the row ids."
    )
    time_limit: float | None = Field(
        None, gt=0, description="Seconds that the job may run. Default: the server's limit."
    )

    @model_validator(mode="after")
    def _check_text(self) -> Self:
        """JSON can spell half of a UTF-16 pair, which no answer could repeat."""
        try:
            self.model_dump_json()
        except PydanticSerializationError:
            raise ValueError("A text holds a lone surrogate. Send valid Unicode.") from None
        return self


class FitRequest(_JobFields, _FitFields):
    """A dataset, and any option of `gpupca.fit`."""

    dataset: Dataset
    scores: bool = Field(False, description="Also store the dataset's scores.")
    validate_only: bool = Field(False, description="Run nothing, and return the plan.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.scores_format != "npy" and not self.scores:
            raise ValueError("scores_format is given, but no scores are stored. Add scores: true.")
        return self

    def for_worker(self) -> dict[str, Any]:
        return {
            "dataset": self.dataset.model_dump(),
            "options": self.model_dump(include=set(_FitFields.model_fields)),
            "scores": self.scores and self.scores_format,
            "time_limit": self.time_limit,
        }


class TransformRequest(_JobFields):
    """Either rows to score at once, or a dataset to score as a new job."""

    rows: (
        Annotated[Items[Items[float | None]], Field(min_length=1)]
        | Annotated[Items[dict[str, float | bool | str | None]], Field(min_length=1)]
        | None
    ) = Field(None, description="Lists of numbers, or objects by column name. null is missing.")
    dataset: Dataset | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.rows is None) == (self.dataset is None):
            raise ValueError("Give either rows or dataset.")
        if self.rows and isinstance(self.rows[0], list) and len(set(map(len, self.rows))) > 1:
            raise ValueError("The rows differ in length. Give null for a missing value.")
        return self

    def for_worker(self) -> dict[str, Any]:
        assert self.dataset
        return {
            "dataset": self.dataset.model_dump(),
            "scores": self.scores_format,
            "time_limit": self.time_limit,
        }
