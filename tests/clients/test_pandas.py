"""Distributed arrays as the keys and operands of pandas' objects."""

import numpy as np
import pytest

import distarray as da

pd = pytest.importorskip("pandas")
pytestmark = pytest.mark.host_only


@pytest.mark.parametrize(
    "statement",
    [
        "table = table.iloc[k > 2]",
        "table = table[k > 2]",
        "table = table.loc[lambda _: k > 2, ['b']]",
        "table = table.b[k % 2 == 0].to_frame()",
        "table = table.loc[table.index[k > 2]]",
        "table.iloc[k > 2, 0] = -1",
        "table.loc[k.argmax(), 'a'] = -1",
        "table = table.assign(c=k, d=k.mean())",
        "table = table - k[:, None] * k[:2]",
        "table = k[:, None] * k[:2] < table",
        "table = table[(table.a > 0) & (k > 2)]",
        "table = table.groupby(k > 1).sum()",
        "table = table.b.groupby(by=[k % 2, table.a > 1]).mean().to_frame()",
        "table.at[k.argmax(), 'a'] = table.iat[k[0], k[1]] + table.b.at[k.min()]",
        "table.iat[k[0], k[1]] = k.sum() + table.at[k[1], 'b'] + table.a.iat[k[2]]",
        "table = table.iloc[k.min() : k.max()].set_index(k[1:])",
        "table = np.maximum(table.a, k).to_frame()",
        "k += table.b; table['c'] = k",
        "table['c'] = k.mean()",
        "table = pd.DataFrame([{'a': k.mean(), 'b': k[0]}, {'a': k[0] * np.nan, 'b': k[1]}])",
        "table = pd.DataFrame({'a': k, 'b': k.sum(), 'c': pd.Series(k.max(), range(5))})",
        "table = table.a.map(lambda v: (k * v).mean()).to_frame()",
        "table = table.groupby(table.a % 2).agg(lambda g: k[g.index].mean())",
        "table = table[k.astype('M8[D]') == pd.Timestamp('1970-01-03')]",
        "table = table[pd.Timestamp('1970-01-03') < k.astype('M8[D]') - pd.Timedelta('1h')]",
        "table['c'] = pd.Timedelta('1h') * k + pd.Timestamp('2020')",
    ],
)
def test_keys_and_operands_mean_what_numpys_do(statement):
    tables = []
    for xp in (np, da):
        names = {"np": np, "pd": pd, "table": pd.DataFrame({"a": range(5), "b": range(5, 10)})}
        exec(statement, names := names | {"k": xp.array([3, 1, 4, 2, 0])})
        tables.append(names["table"])
    pd.testing.assert_frame_equal(*tables)
