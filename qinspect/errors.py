"""Expected failures. Each message names the file, the cause and, where there is one, the next step."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class QinspectError(Exception):
    """The job could not be done. The command line prints the message and exits with status 2."""


class FileError(QinspectError):
    """A model, input or settings file cannot be used."""

    def __init__(self, path: Path | str, cause: str) -> None:
        super().__init__(path, cause)
        self.path = path
        self.cause = cause

    def __str__(self) -> str:
        return about(self.path, self.cause)


class NothingQuantized(FileError):
    """The model was read, but it is a float model."""


class WrongReference(FileError):
    """The reference is not the model that was quantized."""


def wrong_reference(reference: Path, model: Path, why: str) -> WrongReference:
    return WrongReference(reference, f"it is not the float twin of {model.name}: {why}")


class MissingExtra(FileError):
    """The job needs an optional dependency."""


class RunError(QinspectError):
    """The vendor's runtime refused the model, or failed while running it."""


def cannot_run(path: Path, cause: str, runtime: str = "qinspect", job: str = "run") -> RunError:
    """The error for a model that a runtime refuses, on one line."""
    return RunError(f"{path}: {runtime} cannot {job} it: {' '.join(cause.split())}")


def about(model: Path | str, message: str) -> str:
    """The message with the model's name in front, unless it starts with that name already."""
    return f"{model}: " + message.removeprefix(f"{Path(model)}: ")


def missing_extra(path: Path | str, job: str, extra: str) -> MissingExtra:
    return MissingExtra(path, f'{job} needs the {extra} extra: pip install ".[{extra}]" in the qinspect checkout')


@contextmanager
def importing_extra(path: Path | str, job: str, extra: str) -> Iterator[None]:
    """Raise MissingExtra if an import in the block fails. A package that is there but broken gives its own cause."""
    try:
        yield
    except ModuleNotFoundError:
        raise missing_extra(path, job, extra) from None
    except ImportError as error:
        raise MissingExtra(path, f"{job} needs the {extra} extra, which fails to load: {error}") from error


def is_disk_failure(error: QinspectError) -> bool:
    """Whether the disk refused a file, as opposed to a format refusing what it was to hold."""
    return isinstance(error.__cause__, OSError)
