"""Reports the runtime configuration."""

from importlib.metadata import version

from threadpoolctl import threadpool_info

from gramian._core import ISA, engine, get_supported_isas


def show_config() -> None:
    """Print the instruction set, thread count, OpenMP and BLAS in use."""
    openmp = engine.openmp_date
    print(f"gramian {version('gramian')}")
    print(f"instruction set: {ISA} (this CPU supports {', '.join(get_supported_isas())})")
    print(f"threads: {engine.get_max_threads()}")
    print(f"OpenMP: {f'yes ({openmp})' if openmp else 'no, this build is serial'}")
    for pool in threadpool_info():
        if pool["user_api"] == "blas":
            print(
                f"BLAS: {pool['internal_api']} {pool['version']}, "
                f"{pool.get('architecture', 'any CPU')}, {pool['num_threads']} threads"
            )
