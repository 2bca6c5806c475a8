"""Expected failures. Each message names the file, the cause and, where there is one, the next step."""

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


def about(model: Path | str, message: str) -> str:
    """The message with the model's name in front, and not again where it has the name already."""
    for verb in ("run", "load"):
        message = message.replace(f"cannot {verb} {Path(model)}: ", f"cannot {verb} it: ")
    return f"{model}: " + message.removeprefix(f"{Path(model)}: ")


def missing_extra(path: Path | str, job: str, extra: str) -> MissingExtra:
    return MissingExtra(path, f'{job} needs the {extra} extra: pip install ".[{extra}]" in the qinspect checkout')


def is_disk_failure(error: QinspectError) -> bool:
    """Whether the disk refused a file, as opposed to a format refusing what it was to hold."""
    return isinstance(error.__cause__, OSError)
