import numba
import numpy as np

from streamreg.core import double_double as dd


@numba.njit
def apply_vector_and_scalar_operations(vector_result, scalar_result, factor, values, count):
    dd.add_scaled_to(vector_result, factor, values, count)
    dd.store_differences(vector_result, vector_result, values, count)
    for j in range(count):
        dd.add_to(scalar_result[j], dd.multiply(factor, dd.load(values[j])))
        dd.subtract_from(scalar_result[j], dd.load(values[j]))


def test_vector_operations_match_scalar_operations_bit_for_bit():
    rng = np.random.default_rng(1)
    for count in range(14):
        initial, values = rng.normal(size=(2, 16, 2)) * [1, 1e-17]
        vector_result, scalar_result = initial.copy(), initial.copy()
        apply_vector_and_scalar_operations(
            vector_result, scalar_result, (np.pi, 1.2e-16), values, count
        )
        assert vector_result.tobytes() == scalar_result.tobytes()
        assert np.count_nonzero(vector_result[:, 0] != initial[:, 0]) == count
