"""What each tool may cost, and whether it does."""

from benchmark.estimates import Bootstrap, Estimate
from benchmark.tools import FLOOR, KERNTAP, NSYS, PAIRED, SAMPLE, SOME, WHOLE

# A trace adds at most half of what nsys adds. On a graph both pay only CUPTI's own cost for each node.
MAX_SHARE = 0.5
# A trace is at most this far above the tool that NEAREST names for the workload.
MAX_EXCESS = 0.03
NEAREST = {"infer": FLOOR, "small": FLOOR, "decode": FLOOR, "graph": NSYS, "server": NSYS}
SAMPLING = dict.fromkeys(["infer", "small", "decode", "big", "graph", "server"], 1.01)
# That of whole graphs is what nsys costs with its defaults.
MAX_RATIOS = {KERNTAP: {"big": 1.01}, SAMPLE: SAMPLING, PAIRED: SAMPLING, WHOLE: {"graph": 1.06}, SOME: {"graph": 1.25}}


def judge(estimate: Estimate, limit: float) -> str:
    if estimate.value <= limit:
        return "holds" if estimate.high <= limit else "holds, within noise"
    return "MISSED" if estimate.low > limit else "MISSED, within noise"


def verdicts(bootstrap: Bootstrap, tool: str, workload: str) -> list[str]:
    """For kerntap's rows. A variant is judged as a trace is."""
    found, measured = [], bootstrap.observed
    kind = tool if tool in MAX_RATIOS else KERNTAP
    if limit := MAX_RATIOS[kind].get(workload):
        found.append(f"<= {limit}: {judge(bootstrap.ratio(tool), limit)}")
    if kind != KERNTAP:
        return found
    if (other := NEAREST.get(workload, "")) in measured:
        excess = bootstrap.excess(tool, other)
        found.append(f"{other} {excess.show('+.3f')} <= {MAX_EXCESS}: {judge(excess, MAX_EXCESS)}")
    if NEAREST.get(workload) != NSYS and measured.get(NSYS, 0) > 1:
        found.append(f"share <= {MAX_SHARE:.0%}: {judge(bootstrap.share(tool, NSYS), MAX_SHARE)}")
    return found
