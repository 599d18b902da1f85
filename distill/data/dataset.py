"""Training data for which a teacher is still to be fitted."""

from collections.abc import Mapping, Sequence
from typing import Any

from distill import limits
from distill.data.columns import checked_names, labels_of, read_points
from distill.data.inputs import Level, default_names, require_distinct
from distill.data.numbers import floats, noise_like, targets
from distill.errors import InvalidInput

_FEWEST_ROWS_OF_AN_IDENTIFIER = 10


class Dataset:
    """Rows of inputs `x` (n x d) and outputs `y` (n, or n x p), as arrays or data frames.

    Text columns are categorical; `categories` gives their levels an order, or marks numeric codes
    as categorical. `noise_variance` is one number or shaped like `y`; without it, it is fitted.

    Attributes:
        x: n x d, a level as its index.
        y: n x p.
        noise_variance: n x p, or None.
        warnings: what was dropped or assumed while reading a file.
    """

    def __init__(
        self,
        x: Any,
        y: Any,
        *,
        noise_variance: Any = None,
        input_names: Sequence[str] | None = None,
        output_names: Sequence[str] | None = None,
        categories: Mapping[str, Sequence[Level]] | None = None,
    ) -> None:
        values = floats(y, "y")
        self.inputs, self.x = read_points(
            x, "x", names=input_names, categories=categories, rows=len(values) if values.ndim else 1
        )
        self.y = targets(values, len(self.x), "y")
        outputs = self.y.shape[1]
        limits.require(outputs, limits.OUTPUTS, "outputs")
        self.output_names = (
            checked_names(output_names, outputs, "output_names")
            or labels_of(y)
            or default_names(outputs, "y")
        )
        require_distinct(self.output_names, "output_names")
        self.noise_variance = (
            None if noise_variance is None else noise_like(noise_variance, self.y, "noise_variance")
        )
        self.warnings: tuple[str, ...] = ()
        self._refuse_identifiers(stated=categories or {})

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.inputs.names

    def __len__(self) -> int:
        return len(self.x)

    def __repr__(self) -> str:
        inputs, outputs = list(self.input_names), list(self.output_names)
        return f"Dataset({len(self)} rows, inputs={inputs}, outputs={outputs})"

    def _refuse_identifiers(self, stated: Mapping[str, Any]) -> None:
        rows = len(self)
        for name, levels in zip(self.input_names, self.inputs.level_counts, strict=True):
            if name not in stated and looks_like_identifier(levels, rows):
                raise InvalidInput(
                    f"x[{name!r}]: has {levels} different values in {rows} rows, like an "
                    "identifier or free text; leave it out, or list its levels in `categories`"
                )


def looks_like_identifier(levels: int, rows: int) -> bool:
    return rows >= _FEWEST_ROWS_OF_AN_IDENTIFIER and levels > rows / 2
