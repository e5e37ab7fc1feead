"""Carries each row's key through a reorder buffer, as an extra first variable."""

import numpy as np

from streamreg.core.arrays import Floats
from streamreg.pipeline.reorder_buffer import ReleasedRows
from streamreg.pipeline.restarts.spec import RestartField
from streamreg.stats.row_batch import RowBatch

_NO_FIELD_ID = 0


def attach_keys(rows: RowBatch, keys: Floats | None, field: RestartField | None) -> RowBatch:
    """Return `rows` with a first variable whose two parts are the field's id and the key."""
    variable = np.full((1, len(rows.series_indices), 2), float(_NO_FIELD_ID))
    if field and keys is not None:
        variable[0, :, 0], variable[0, :, 1] = field.field_id, keys
    return rows._replace(values=np.concatenate([variable, rows.values]))


def detach_keys(released: ReleasedRows, field: RestartField | None) -> tuple[ReleasedRows, Floats]:
    """Undo `attach_keys`. A key that was stored for another field than `field` becomes NaN."""
    (field_ids, keys), values = released.rows.values[0].T, released.rows.values[1:]
    keys = np.where(field_ids == field.field_id if field else False, keys, np.nan)
    return released._replace(rows=released.rows._replace(values=values)), keys
