"""Regression results, and their renderers: snapshots, alerts, R's summary, tables and plots."""
