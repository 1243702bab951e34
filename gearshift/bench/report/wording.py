"""The sentences and tables that the terminal and the page share, as plain text."""

import math
from dataclasses import dataclass

from gearshift.bench.results import Comparison, EnergyUse, Latency, PolicyResult, Results
from gearshift.evaluation.intervals import Estimate
from gearshift.evaluation.standings import NOT_MEASURED, figure
from gearshift.runtime.support.stopwatch import STAGES


@dataclass(frozen=True)
class ReportTable:
    """A policy in each row, named in the first column."""

    title: str
    headings: list[str]
    rows: list[list[str]]
    note: str = ""


def with_interval(estimate: Estimate | None, form: str = ".2f") -> str:
    """Return a figure with its interval."""
    if estimate is None:
        return NOT_MEASURED
    if not math.isfinite(estimate.low + estimate.high):
        return f"{estimate.value:{form}} (no interval)"
    return f"{estimate.value:{form}} ({estimate.low:{form}} to {estimate.high:{form}})"


def warnings(results: Results) -> list[str]:
    """Return why the figures should not be taken at their word."""
    found = [] if results.complete else ["This run did not finish. The figures are from the part that did."]
    if causes := results.conditions.spoiled_by:
        found.append(f"This run was disturbed, so its times and joules are in doubt. {' '.join(causes)}")
    return found


def verdict(results: Results, policy: PolicyResult) -> list[str]:
    """Return a policy's cost, and how it compares with the strongest tier and the best fixed tier and schedule."""
    paced, tolerance = policy.paced, results.setup.tolerance
    energy = paced.energy if paced else policy.energy
    cost = f"{policy.name} takes {figure(policy.latency.mean_ms)} ms a frame back to back"
    if energy:
        cost += f" and {figure(energy.joules_per_frame)} J" + (" at the camera's pace" if paced else "")
    lines = [f"{cost}, at {policy.score:.1f} {results.metric}."]
    if paced and paced.missed_deadlines:
        lines[0] += f" It misses {paced.missed_deadlines} of the camera's {paced.offered_frames} deadlines."
    if -policy.against_strongest.accuracy_gain.value > tolerance:
        lines[0] += f" On this footage it loses more than the tolerance of {tolerance:g}."
    lines.append(_against("the strongest tier", policy.against_strongest))
    least_score = min(policy.score, results["strongest"].score - tolerance)
    for kind, best in (("fixed tier", policy.against_best_fixed_tier), ("schedule", policy.against_best_schedule)):
        if not any(each.kind == kind for each in results.policies) or best is None:
            lines.append(f"No {'other ' * (kind == 'fixed tier')}{kind} was run.")
        elif best.against == "strongest":
            lines.append("The best fixed tier is the strongest: none that is faster is accurate enough.")
        elif results[best.against].score < least_score:
            lines.append(f"No {kind} is accurate enough. " + _against(f"the closest, {best.against}", best))
        else:
            lines.append(_against(f"the best {kind}, {best.against}", best))
    return lines


def _against(rival: str, comparison: Comparison) -> str:
    speed = comparison.speed
    outcome = "faster" if speed.low > 1 else "slower" if speed.high < 1 else "no clear difference in speed"
    energy = f"; {with_interval(comparison.energy)} times the energy" if comparison.energy else ""
    gain = with_interval(comparison.accuracy_gain, "+.1f")
    return f"Against {rival}: {outcome}, at {with_interval(speed)} times its speed{energy}; {gain} points."


def overview(results: Results) -> ReportTable:
    """Return the table that is read first."""
    headings = ["policy", "mean ms", "p99 ms", "speed over strongest", results.metric, "against strongest"]
    rows = [
        [
            policy.name,
            figure(policy.latency.mean_ms),
            figure(policy.latency.p99_ms),
            "1" if policy.kind == "strongest" else with_interval(policy.against_strongest.speed),
            f"{policy.score:.1f}",
            "0" if policy.kind == "strongest" else with_interval(policy.against_strongest.accuracy_gain, "+.1f"),
        ]
        for policy in results.policies
    ]
    return ReportTable("Back to back", headings, rows, "Intervals are 95%.")


def brief(results: Results) -> ReportTable:
    """Return an overview that fits a terminal of 80 columns."""
    rows = []
    for policy in results.policies:
        speed = policy.against_strongest.speed
        interval = f" ({figure(speed.low)}-{figure(speed.high)})" if speed.low < speed.high else ""
        rows.append(
            [policy.name, *_percentiles(policy.latency)[:4], figure(speed.value) + interval, f"{policy.score:.1f}"]
        )
    metric = next(iter(results.policies[0].accuracy)).replace(" ", "\n")
    headings = ["policy", "mean", "p50", "p95", "p99", "speed over\nstrongest (95%)", metric]
    note = "" if results.reference == "labels" else "With no labels, accuracy is agreement with the strongest tier."
    return ReportTable("Back to back, in ms", headings, rows, note)


def latency_table(results: Results) -> ReportTable:
    """Return the percentiles back to back."""
    rows = [
        [policy.name, *_percentiles(policy.latency), ", ".join(map(figure, policy.round_means_ms))]
        for policy in results.policies
    ]
    return ReportTable("Whole update, back to back, in ms", ["policy", *_PERCENTILES, "mean of each round"], rows)


def paced_table(results: Results) -> ReportTable | None:
    """Return the percentiles and deadlines at the camera's pace."""
    rows = [
        [
            policy.name,
            *_percentiles(paced.latency),
            f"{paced.missed_deadlines}/{paced.offered_frames}",
            str(paced.dropped_frames),
            f"{paced.tier_shares.get('coast', 0):.0%}",
        ]
        for policy in results.policies
        if (paced := policy.paced)
    ]
    rates = " and ".join(f"{fps:.3g}" for fps in sorted(set(results.paced_fps)))
    note = "A deadline is missed when the next frame comes first. A busy policy drops frames, and those count too."
    headings = ["policy", *_PERCENTILES, "missed", "dropped", "coasted"]
    return ReportTable(f"Paced at {rates} frames a second, in ms", headings, rows, note) if rows else None


def energy_tables(results: Results) -> list[ReportTable]:
    """Return the joules in each mode that was metered."""
    paced = {policy.name: policy.paced.energy if policy.paced else None for policy in results.policies}
    back_to_back = {policy.name: policy.energy for policy in results.policies}
    headings = ["policy", "J a frame", "above idle", "W", "above idle"]
    note = f"Covers {results.setup.meter}. Idle, with the engines loaded: {figure(results.idle_watts)} W."
    return [
        ReportTable(title, headings, [[name, *_energy_cells(use)] for name, use in uses.items()], note)
        for title, uses in (("Energy at the camera's pace", paced), ("Energy back to back", back_to_back))
        if any(uses.values())
    ]


def energy_ratio_table(results: Results) -> ReportTable | None:
    """Return each policy's joules over the strongest tier's."""
    others = [policy for policy in results.policies if policy.kind != "strongest"]
    rows = [
        [policy.name, with_interval(against.energy), with_interval(against.energy_above_idle)]
        for policy in others
        if (against := policy.against_strongest).energy
    ]
    title = f"Joules a frame over the strongest tier's, {'paced' if results.paced_fps else 'back to back'}"
    return ReportTable(title, ["policy", "in total", "above idle"], rows) if rows else None


def stage_tables(results: Results) -> list[ReportTable]:
    """Return each stage's mean under every policy, and its percentiles under those being tested."""
    stages = [stage for stage in STAGES if any(stage in policy.stage_ms for policy in results.policies)]
    means = [
        [
            policy.name,
            *(f"{policy.stage_ms[stage].mean_ms:.3f}" if stage in policy.stage_ms else "" for stage in stages),
        ]
        for policy in results.policies
    ]
    spreads = [
        [policy.name, stage, *(f"{ms:.3f}" for ms in (spent.median_ms, spent.p95_ms, spent.p99_ms))]
        for policy in results.policies
        if policy.kind in ("policy", "strongest")
        for stage, spent in policy.stage_ms.items()
    ]
    note = (
        "A frame that skips a stage counts as 0. Stages are timed in a pass of their own, on the start of each clip, "
        "in which a GPU waits after every stage. So they need not add up to the whole."
    )
    tables = [
        ReportTable("By stage, mean ms", ["policy", *stages], means, note),
        ReportTable("By stage, percentiles in ms", ["policy", "stage", "median", "p95", "p99"], spreads),
    ]
    return tables if stages else []


def work_table(results: Results) -> ReportTable:
    """Return what each policy ran."""
    tiers = list(dict.fromkeys(tier for policy in results.policies for tier in policy.tier_shares))
    rows = [
        [
            policy.name,
            *(f"{policy.tier_shares[tier]:.0%}" if tier in policy.tier_shares else "" for tier in tiers),
            f"{policy.switch_rate:.0%}",
            figure(policy.gflops_per_frame),
        ]
        for policy in results.policies
    ]
    note = "A switch is a frame on another tier than the last. FLOPs count the networks alone."
    return ReportTable("Share of frames on each tier", ["policy", *tiers, "switches", "GFLOPs a frame"], rows, note)


def accuracy_table(results: Results) -> ReportTable:
    """Return every accuracy."""
    rows = [[policy.name, *(f"{score:.1f}" for score in policy.accuracy.values())] for policy in results.policies]
    headings = ["policy", *results.policies[0].accuracy]
    if results.policies[0].identity_switches is not None:
        headings.append("identity switches (a count)")
        rows = [[*row, str(policy.identity_switches)] for row, policy in zip(rows, results.policies, strict=True)]
    title = "Accuracy against the labels, out of 100"
    title = title if results.reference == "labels" else "Agreement with the strongest tier, which scores 100"
    note = "All but HOTA are at IoU 0.5. AP50 sees only the detections above the confidence threshold." * (
        results.setup.task == "detect"
    )
    return ReportTable(title, headings, rows, note)


def footprint_sentence(results: Results) -> str:
    """Return the load time and the memory."""
    if (needs := results.setup.footprint) is None:
        return f"Load time and memory: {NOT_MEASURED}."
    host = f"{needs.peak_host_mb:.0f} MB" if math.isfinite(needs.peak_host_mb) else NOT_MEASURED
    device = "none, on the CPU" if results.setup.device.startswith("cpu") else NOT_MEASURED
    if math.isfinite(needs.peak_device_mb):
        device = f"{needs.peak_device_mb:.0f} MB, {needs.device_memory_source}"
    load = f"A fresh process loads and warms every tier in {figure(needs.load_s)} s."
    return f"{load} Peak host memory: {host}. Peak device memory: {device}."


_PERCENTILES = ("mean", "median", "p95", "p99", "max")


def _percentiles(latency: Latency) -> list[str]:
    return list(map(figure, (latency.mean_ms, latency.median_ms, latency.p95_ms, latency.p99_ms, latency.max_ms)))


def _energy_cells(use: EnergyUse | None) -> list[str]:
    if use is None:
        return [NOT_MEASURED] * 4
    return list(map(figure, (use.joules_per_frame, use.joules_per_frame_above_idle, use.watts, use.watts_above_idle)))
