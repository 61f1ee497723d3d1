"""Anomalies, area means and trends of a gridded temperature record with gaps."""

import numpy as np

years = 3
lat, lon = np.linspace(-75, 75, 6), np.arange(0, 360, 45)
month = np.arange(12 * years)
season = np.sin(2 * np.pi * month / 12)[:, None, None] * np.sin(np.radians(lat))[:, None]
record = 288 - 30 * np.abs(lat / 90)[:, None] + 10 * season + 0.01 * month.reshape(-1, 1, 1)
record = record + np.random.default_rng(6).random((month.size, lat.size, lon.size))
record[5, 2:4, ::3] = record[20, -1] = -999
record[record < 0] = np.nan

normal = np.nanmean(record.reshape(years, 12, *record.shape[1:]), axis=0)
anomaly = record - np.tile(normal, (years, 1, 1))
area = np.outer(np.cos(np.deg2rad(lat)), np.ones_like(lon))
valid = ~np.isnan(anomaly)
series = np.nansum(anomaly * area, axis=(1, 2)) / (valid * area).sum(axis=(1, 2))
slope, intercept = np.polyfit(month, series, 1)
residual = series - np.polyval([slope, intercept], month)

station = record[:, 2, 0].copy()
gaps = np.isnan(station)
station[gaps] = np.interp(month[gaps], month[~gaps], station[~gaps])
lagged = np.array([np.corrcoef(station[:-lag], station[lag:])[0, 1] for lag in (1, 6, 12)])

tropics = np.nan_to_num(anomaly)[:, (lat > -30) & (lat < 30)][..., np.r_[0:2, 6:8]]
warm_months = np.count_nonzero(tropics.mean(axis=(1, 2)) > 0)
zones = np.digitize(normal.mean(0), [268, 278])
yearly = np.stack([np.nanmax(chunk, axis=0) for chunk in np.split(record, years)])
