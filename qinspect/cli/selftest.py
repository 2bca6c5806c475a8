from typer import Exit

from qinspect.cli.terminal import FAILED, PASSED, emit, progress_bar, style


def selftest() -> None:
    """Check the integer kernels on this CPU, and time them."""
    with progress_bar() as progress:
        progress("compiling and running the kernels", 0, None)
        from qinspect_kernels.integer.selftest import selftest as run

        result = run()
    ink = style()
    for config, exact in result.results:
        emit(ink.line(config, "good" if exact else "error", label="exact" if exact else "WRONG"))
    emit("\n" + ink.line(f"This CPU's path is {result.path}: {result.gops:.0f} GOP/s for u8s8s32s32 on one thread."))
    raise Exit(PASSED if result.passed else FAILED)
