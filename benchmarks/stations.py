"""The workload in which `temp` comes from one station for each 22 sensors (`input.shared`)."""

import numpy as np
import polars as pl

SENSORS_PER_PLANT, ROWS_PER_READING = 22, 20
SHARED_SETTINGS = {"shared": {"key": "plant", "fields": ["temp"], "within": "15m"}}


class Stations:
    """Every 20th row of a chunk has its plant's next reading, which the later rows take."""

    def __init__(self, series_count: int) -> None:
        self._latest_values = np.full(series_count // SENSORS_PER_PLANT + 1, np.nan)

    def share_values(self, sensors: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the reading that each row takes, or NaN before its plant's first."""
        plant_count, plants = len(self._latest_values), sensors // SENSORS_PER_PLANT
        readings = np.full(len(values), np.nan)
        readings[::ROWS_PER_READING] = values[::ROWS_PER_READING]
        rows = pl.DataFrame(
            {
                "plant": np.concatenate([np.arange(plant_count), plants]),
                "value": np.concatenate([self._latest_values, readings]),
            }
        )
        rows = rows.with_columns(pl.col("value").fill_nan(None).forward_fill().over("plant"))
        self._latest_values = rows.group_by("plant").last().sort("plant")["value"].to_numpy()
        return rows["value"].to_numpy()[plant_count:]


def encode_station_messages(rows: pl.DataFrame) -> pl.DataFrame:
    """Return each reading's message just before that of its row, in the same topic."""
    plant = pl.format("p-{}", pl.col("sensor").str.slice(2).cast(int) // SENSORS_PER_PLANT)
    rows = rows.with_columns(plant=plant).with_row_index()
    readings = rows.gather_every(ROWS_PER_READING).select(
        "index", key="plant", body=pl.struct("plant", "ts", "temp").struct.json_encode()
    )
    responses = rows.select(
        "index",
        key="sensor",
        body=pl.struct("plant", "sensor", "ts", "pressure").struct.json_encode(),
    )
    return pl.concat([readings, responses]).sort("index", maintain_order=True).drop("index")
