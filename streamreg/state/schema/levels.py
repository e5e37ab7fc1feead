"""Columns of a model that has factors."""

from streamreg.state.schema.base import BOOL, Column, ComponentSchema


def declare_prequential_gaps(gap_count: int) -> ComponentSchema:
    """Return the schema of the levels that the fit behind the out-of-sample errors lacks."""
    columns = (Column("absent", "is_absent", BOOL, (gap_count,)),)
    return ComponentSchema("prequential_gaps", "out_of_sample_levels", columns)
