"""All that is wrong with a data set, collected so that one run names it all."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from ovd.pipeline.runtime.errors import InputError, format_bullets

EXAMPLE_COUNT = 10


@dataclass
class Problems:
    errors: list[str] = field(default_factory=list)  # these stop `ingest`
    warnings: list[str] = field(default_factory=list)  # something was changed or left out
    notes: list[str] = field(default_factory=list)  # something was decided

    @contextmanager
    def collect_errors(self) -> Iterator[None]:
        """Record an input error that the block raises, and continue after the block."""
        try:
            yield
        except (InputError, OSError) as error:
            self.errors.append(str(error))

    def add_warning(self, title: str, names: Sequence[str]) -> None:
        """Record `title` with the count and the first few of `names`, unless there are none."""
        if names:
            self.warnings.append(f"{title} ({len(names)}): {format_examples(names)}")

    def raise_errors(self, root: Path) -> None:
        """Raise one `InputError` that lists every error of the data in `root`, if there is any."""
        if self.errors:
            raise InputError(format_bullets(f"The data in {root} cannot be used:", self.errors))


def format_examples(names: Sequence[str]) -> str:
    """Return the first few `names` between commas."""
    return ", ".join(names[:EXAMPLE_COUNT]) + ", …" * (len(names) > EXAMPLE_COUNT)
