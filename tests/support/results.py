"""Normalizes the order of the records of `run` and `replay`, so that they can be compared."""


def group_by_record_kind(records):
    """Return the alerts, the closed windows, and the latest snapshot of each series."""
    alerts = [record for record in records if "alert" in record]
    snapshots = [record for record in records if "window" in record]
    closed = [snapshot for snapshot in snapshots if snapshot["window"]["final"]]
    return {
        "alerts": sorted(alerts, key=lambda alert: (alert["series"], alert["alert"])),
        "closed": sorted(closed, key=lambda snapshot: snapshot["series"]),
        "latest": {(s["model"], s["series"]): s for s in snapshots if not s["window"]["final"]},
    }
