"""Simulated prices: drawdowns, value at risk and a minimum-variance portfolio."""

import numpy as np

days, assets = 40, 4
dates = np.busday_offset("2024-01-02", np.arange(days), roll="forward")
shocks = np.random.default_rng(4).uniform(-1, 1, (days - 1, assets))
mixing = np.linalg.cholesky(0.7 * np.eye(assets) + 0.3)
returns = 0.0005 + shocks @ mixing.T * [0.01, 0.02, 0.015, 0.03]
prices = np.vstack([[100.0] * assets, 100 * np.cumprod(1 + returns, axis=0)])

drawdown = 1 - prices / np.maximum.accumulate(prices)
worst_days = dates[drawdown.argmax(axis=0)]
covariance = np.cov(returns, rowvar=False) * 252
weights = np.linalg.solve(covariance, np.ones(assets))
weights /= weights.sum()
daily = returns.dot(weights)
at_risk = -np.percentile(daily, 5)
shortfall = -daily[daily <= -at_risk].mean()

total = np.cumsum(np.insert(prices[:, 0], 0, 0))
average = (total[5:] - total[:-5]) / 5
signal = np.where(prices[4:, 0] > average, 1, -1)
cash, held, trades = 1000.0, 0, []
for day, (wanted, price) in enumerate(zip(signal[:15], prices[4:, 0])):
    if wanted > 0 and not held:
        held = int(cash // price)
        cash -= held * price
        trades.append((day, float(price)))
    elif wanted < 0 and held:
        cash, held = cash + held * price, 0
ledger = np.array(trades)
months, counts = np.unique(dates.astype("datetime64[M]"), return_counts=True)
