"""Numba's compiler, less the work that kernels do not need, so that a first run is shorter."""

from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.typed_passes import NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes, WithLifting

_UNUSED_PASSES = (NopythonRewrites, InlineClosureLikes, WithLifting)


class KernelCompiler(CompilerBase):
    """Skips the searches for what kernels do not have: expressions on whole arrays, inner functions and `with`."""

    def define_pipelines(self) -> list[Any]:
        pipeline = DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [entry for entry in pipeline.passes if entry[0] not in _UNUSED_PASSES]
        pipeline.finalize()
        return [pipeline]


class _LinkOnlyLibrary(JITCodeLibrary):
    """LLVM IR that becomes machine code only as a part of the kernels that call it."""

    codegen: Any = SimpleNamespace(set_env=lambda *_: None)  # there is no machine code to tell of its environment

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class HelperCompiler(KernelCompiler):
    """For functions that only kernels call, of which Numba would make machine code that never runs."""

    def define_pipelines(self) -> list[Any]:
        self.state.library = _LinkOnlyLibrary(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        return super().define_pipelines()
