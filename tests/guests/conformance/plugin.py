"""The plugin of the conformance suite, as `src/lib.rs` has it in Rust."""

import gaugelet
from gaugelet import ContainerLog, Histogram, State, Summary, quantities


def describe(row, reading):
    """None for an absent cell."""
    state = row.state(reading)
    if state == State.PRESENT:
        return repr(row.get(reading)).replace("'", '"')
    return None if state == State.ABSENT else state.name.lower()


def subscribe(spec, setup):
    kind, *column = spec.split(" ", 2)
    return {"u64": setup.integer, "f64": setup.number, "text": setup.text}[kind](
        *column
    )


def declare(spec, setup):
    kind, name, *bounds = spec.split(" ")
    if kind in ("histogram", "summary"):
        return {
            name: getattr(setup, kind)(name, "", [float(bound) for bound in bounds])
        }
    return {name: getattr(setup, kind)(name, "")}


def name_of(workload):
    return workload.attributes.get("container.name") or workload.attributes["path"]


@gaugelet.export
class Conformance(gaugelet.Plugin):
    def __init__(self, settings, setup):
        self.settings = settings
        self.collections = 0
        self.log = ContainerLog(setup) if settings["follow"] else None
        self.refused = []
        self.columns = {}
        self.families = {}
        for spec in settings["readings"]:
            try:
                self.columns[spec] = subscribe(spec, setup)
            except Exception:  # noqa: BLE001 (the host and the harness raise different types)
                self.refused.append(spec)
        for spec in settings["families"]:
            try:
                self.families |= declare(spec, setup)
            except Exception:  # noqa: BLE001
                self.refused.append(spec)
        for prefix in settings["prefixes"]:
            try:
                setup.claim_prefix(prefix)
            except Exception:  # noqa: BLE001
                self.refused.append(prefix)
        self.measures = {
            name: setup.measure(getattr(quantities, name))
            for name in settings["quantities"]
        }
        for pattern in settings["subscribe"]:
            setup.attributes(pattern)

    def collect(self, snapshot, output):
        settings = self.settings
        self.collections += 1
        if self.collections - 1 == settings["fail_at"]:
            raise RuntimeError("as the settings say")
        if settings["show_endings"] and snapshot.is_for_ending:
            output.line("for an ending")
        for spec in settings["late"]:
            try:
                self.families |= declare(spec, output)
            except Exception:  # noqa: BLE001
                output.line(f"refused {spec}")
        for spec in self.refused:
            output.line(f"refused {spec}")
        if settings["show_units"]:
            output.line(f"{settings['period']} seconds, {settings['size']} bytes")
        if "notice" in settings:
            output.notice(settings["notice"])
        self.paths = {str(one.id): one.attributes["path"] for one in snapshot.workloads}
        self.write_down("machine", snapshot.machine, output)
        for workload in snapshot.workloads:
            self.write_down(name_of(workload), workload, output)
            if name_of(workload) in settings["request"]:
                for reading in self.columns.values():
                    workload.request(reading)
        for workload in snapshot.ended:
            self.write_down(f"ended {name_of(workload)}", workload, output)
            if settings["show_endings"]:
                self.write_ending(name_of(workload), workload, output)
        for spec in settings["series"]:
            self.set_series(spec, output)

    def write_down(self, name, workload, output):
        for attribute, value in workload.attributes.items():
            if attribute.startswith(tuple(self.settings["show"])):
                shown = self.paths[value] if attribute == "parent" else value
                output.line(f"{name} {attribute}={shown}")
        for spec, reading in self.columns.items():
            if text := describe(workload, reading):
                output.line(f"{name} {spec}: {text}")
            for row in workload.rows(reading):
                if text := describe(row, reading):
                    output.line(f"{name} {spec} [{row.key}]: {text}")
        for quantity, measure in self.measures.items():
            if (value := workload.get(measure)) is not None:
                output.line(f"{name} {quantity}: {value}")
        if self.log:
            if lines := self.log.lines(workload):
                output.line(f"{name} wrote {'|'.join(lines)}")
            if (missed := self.log.missed(workload)) and missed.lines + missed.gaps:
                output.line(f"{name} missed {missed.lines} lines, {missed.gaps} gaps")

    def write_ending(self, name, workload, output):
        if workload.started_at is not None:
            lifetime = workload.ended_at - workload.started_at
            output.line(f"{name} is {workload.uid}, and lived {lifetime} s")
        if workload.is_final:
            output.line(f"{name} is final")
        if how := workload.exit:
            numbers = f"code {how.code or 0}, signal {how.signal or 0}"
            output.line(f"{name} exit: {how.reason}, {numbers}")
        for spec, reading in self.columns.items():
            if workload.has_final(reading):
                output.line(f"{name} has final {spec}")

    def set_series(self, spec, output):
        name, numbers, *pairs = spec.split(" ")
        values = [float(number) for number in numbers.split(",")]
        labels = dict(pair.split("=") for pair in pairs)
        family = self.families[name]
        if isinstance(family, Histogram):
            output.set_histogram(family, labels, values[:-1], values[-1])
        elif isinstance(family, Summary):
            output.set_summary(family, labels, values[:-2], values[-2], values[-1])
        else:
            output.set(family, labels, values[0])
