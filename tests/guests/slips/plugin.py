"""The Rust plugin beside this, with what Python would load only when it is first used."""

import zoneinfo
from datetime import datetime

import gaugelet


@gaugelet.export
class Slips(gaugelet.Plugin):
    def __init__(self, settings, setup):
        print("printed", settings["table"])
        summer = datetime(2026, 7, 1, tzinfo=zoneinfo.ZoneInfo("Europe/Oslo"))
        print(summer.isoformat(), "é".encode("utf-16-le"), b"\x80".decode("cp1252"))
        self.attribute = settings["attribute"]
        self.reading = setup.number(settings["table"], settings["key"])
        self.family = setup.gauge("slips_value", "The reading.")
        self.label = setup.workload_label("slip")

    def collect(self, snapshot, output):
        for workload in snapshot.containers():
            value = workload.get(self.reading)
            if workload.attributes.get(self.attribute) and value is not None:
                output.set(self.family, workload.labels, value)
                output.set_label(self.label, workload, workload.name)
