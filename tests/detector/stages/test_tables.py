from dataclasses import replace

import numpy as np
import pytest
from seldet.detector.stages.tables import ScoreTables
from seldet.features.bag_of_words.histograms import QUANTIZATION_LEVELS


@pytest.mark.parametrize("class_count", [1, 3])
def test_serialization_is_lossless_and_packs_two_slopes_per_byte(class_count):
    rng = np.random.default_rng(1)
    exact_tables = rng.normal(size=(class_count, 5, 9, 8)).astype(np.float32) * QUANTIZATION_LEVELS
    int4_tables = ScoreTables.concatenate([ScoreTables.from_exact(table, 0) for table in exact_tables])
    int8_tables = replace(int4_tables, slopes=rng.integers(-127, 128, int4_tables.slopes.shape, np.int8))
    assert int4_tables.to_arrays()["packed_slopes"].nbytes == int4_tables.slopes.size // 2
    for tables in int4_tables, int8_tables:
        np.testing.assert_array_equal(ScoreTables.from_arrays(tables.to_arrays()).slopes, tables.slopes)
