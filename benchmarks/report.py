"""The table of ratios: the faster peer's time over c10's, so that more is better."""

from statistics import geometric_mean


def duration(seconds):
    for unit, scale in (("s", 1), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= scale:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds * 1e9:.0f} ns"


def ratio(times):
    return min(time for name, time in times.items() if name != "c10") / times["c10"]


def summary(cases):
    ratios = [ratio(times) for times in cases.values()]
    over_torch = [times["torch"] / times["c10"] for times in cases.values() if "torch" in times]
    text = f"{len(ratios)} cases, geometric mean {geometric_mean(ratios):.2f}x"
    if over_torch:
        text += f" ({geometric_mean(over_torch):.2f}x PyTorch)"
    ahead = sum(value >= 1 for value in ratios) / len(ratios)
    return f"{text}, worst {min(ratios):.2f}x, {ahead:.0%} at 1x or more"


def lines(timings, rows):
    groups = {}
    for (group, case), times in timings.items():
        if "c10" in times and len(times) > 1:
            groups.setdefault(group, {})[case] = times
    for group, cases in groups.items():
        yield ""
        yield f"{group}: {summary(cases)}"
        for case, times in sorted(cases.items(), key=lambda item: ratio(item[1]))[:rows]:
            each = "  ".join(f"{name} {duration(time):>8}" for name, time in times.items())
            yield f"  {ratio(times):6.2f}x  {case:<52} {each}"
