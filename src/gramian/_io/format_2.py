"""Migrates the state of an estimator from format 2 to format 3."""

from typing import Any

from gramian._selection.config import SurrogateConfig


def _migrate_gp_record(record: dict[str, Any]) -> dict[str, Any]:
    """The category embedding belongs to the model from format 3 on."""
    return record | {"model": record["model"] | {"levels": record["levels"]}}


def migrate_state(state: dict[str, Any]) -> dict[str, Any]:
    """Return the format-3 state. A surrogate's configuration is taken from its parameters."""
    fitted = state["fitted"]
    if "table" not in fitted or "outputs" not in fitted:
        return state
    outputs = [
        record | {"emulators": list(map(_migrate_gp_record, record["emulators"]))}
        if "emulators" in record
        else _migrate_gp_record(record)
        for record in fitted["outputs"]
    ]
    trend = state["trend"] if fitted["trend"] is None else fitted["trend"]
    config = SurrogateConfig.from_parameters(state | {"trend": trend})
    return state | {"fitted": fitted | {"outputs": outputs, "config": config}}
