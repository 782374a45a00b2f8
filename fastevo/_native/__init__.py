"""How code is compiled and run: the jit decorators, their cache, vector primitives and threads.

These modules extend Numba's internals, where a change can give wrong machine code as easily as an error. So importing
them refuses a Numba that they were not tested with.
"""

import pkgutil

import numba

TESTED_NUMBA = "0.68"  # pyproject.toml asks for the same series

# What is overridden or called by a private name. An override whose original has moved would be skipped in silence.
_INTERNALS = (
    "numba.core.codegen:JITCodeLibrary._finalize_final_module",
    "numba.core.codegen:JITCodeLibrary._get_module_for_linking",
    "numba.core.codegen:JITCodeLibrary._optimize_final_module",
    "numba.core.codegen:JITCodeLibrary._optimize_functions",
    "numba.core.codegen:JITCodeLibrary.add_ir_module",
    "numba.core.codegen:JITCodeLibrary.codegen",
    "numba.core.codegen:JITCodeLibrary.finalize",
    "numba.core.codegen:JITCodeLibrary.get_pointer_to_function",
    "numba.core.compiler:CompileResult._rebuild",
    "numba.core.compiler:CompileResult._reduce",
    "numba.core.compiler:Compiler.compile_extra",
    "numba.core.compiler:Compiler.define_pipelines",
    "numba.core.registry:CPUDispatcher.compile",
    "numba.core.types:Type.mangling_args",
)


def _check_numba() -> None:
    remedy = f"Run `pip install --force-reinstall 'numba=={TESTED_NUMBA}.*'`, or upgrade fastevo."
    if not numba.__version__.startswith(f"{TESTED_NUMBA}."):
        raise ImportError(f"This fastevo works only with Numba {TESTED_NUMBA}, not {numba.__version__}. {remedy}")
    for name in _INTERNALS:
        try:
            pkgutil.resolve_name(name)
        except (ImportError, AttributeError) as error:
            raise ImportError(f"Numba {numba.__version__} has no {name}, which fastevo extends. {remedy}") from error


_check_numba()
