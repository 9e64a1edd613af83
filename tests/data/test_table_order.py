import numpy as np

from lifelong_dask.data.table import Column, Table


def test_rows_that_differ_only_in_their_last_digits_are_ordered_alike_whatever_their_order_was():
    """With this many tasks, the one sort cannot tell such rows apart."""
    rng = np.random.default_rng(0)
    ids = np.append(np.arange(2**17), np.zeros(500, dtype=np.int64)).astype(np.int32)
    values, labels = 1 + 1e-12 * np.arange(len(ids)) * (ids == 0), np.arange(2**17).astype(str).astype(object)
    first, second = (
        Table.group(Column("text", ids[rows], labels), {"y": Column("number", values[rows])})
        for rows in (rng.permutation(len(ids)), rng.permutation(len(ids)))
    )
    np.testing.assert_array_equal(first.columns["y"].values, second.columns["y"].values)
    assert first.sizes[0] == len(set(first.columns["y"].values[:501])) == 501
