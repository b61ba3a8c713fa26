"""The results page's sections on accuracy against time."""

from collections import Counter

from benchmarks.speed.markdown import MISSED, UNMEASURED, absence, figure, met, table
from dynamend.effort import EFFORTS

_VERDICTS = {
    (True, True): "sooner and lower",
    (True, False): "sooner",
    (False, True): "lower",
    (False, False): MISSED,
}


def against_the_paper(standings):
    rows = []
    for standing in (each for each in standings if each.case.name == "cavity"):
        ours, curve = standing.efforts.get("normal"), standing.result("paper").get(standing.test)
        if not (ours and curve):
            rows.append([standing.test, UNMEASURED])
            continue
        final = curve[-1]
        ratio = final["seconds"] / ours.seconds
        figures = map(figure, (final["score"], final["seconds"], ours.score, ours.seconds, ratio))
        rows.append([standing.test, *figures, met(ours.score <= final["score"] and ratio >= 20)])
    header = ["Problem", "Keras, MSE", "seconds", "dynamend, MSE", "seconds", "Times sooner", "Target: 20"]
    return f"""## Against the paper's network

`correct` with its defaults, beside the network's 50 epochs in Keras on JAX.

{table(header, rows)}"""


def against_the_peers(standings):
    verdicts = [[v for name in each.peers if (v := each.verdict(name))] for each in standings]
    counts = [Counter(_VERDICTS[verdict.clauses] for verdict in found) for found in verdicts]
    rows = [
        [each.test, *(count[word] or "" for word in _VERDICTS.values())]
        for each, count in zip(standings, counts, strict=True)
    ]
    rows.append(["all", *(sum(count[word] for count in counts) for word in _VERDICTS.values())])
    return f"""## Against each peer

The target is met if some effort is **sooner**, reaching the peer's best score in half the peer's time, or **lower**,
reaching an error that the peer never does. This counts the peers by verdict.

{table(["Problem", "Sooner and lower", "Sooner", "Lower", "Missed"], rows)}

In each problem's table, *Reached by* is the quickest effort that scores as well as the peer. *Times sooner* is the
peer's time over that effort's, so under 1 the peer gets to its own score first. *Times lower* is the peer's error
over that of dynamend's best effort.

""" + "\n\n".join(map(_problem, standings))


def _problem(standing):
    header = ["Contender", standing.case.metric.label, "Seconds", "Warm"]
    header += ["Reached by", "Times sooner", "Times lower", "Verdict"]
    rows = [[f"dynamend, {effort}", *_effort(standing, effort)] for effort in EFFORTS]
    rows += [[peer.label, *_peer(standing, name)] for name, peer in standing.peers.items()]
    allowed = [
        standing.result(name)["allowed"] for name in standing.peers if "allowed" in standing.result(name)
    ]
    note = f"\n\nIterative peers were allowed {min(allowed):.0f} s." if allowed else ""
    return f"### {standing.test}\n\n{table(header, rows)}{note}"


def _effort(standing, effort):
    if not (point := standing.efforts.get(effort)):
        return [absence(standing.result(f"dynamend/{effort}"))]
    warm = standing.result("dynamend/warm").get(standing.test) if effort == "normal" else None
    return [figure(point.score, 4), figure(point.seconds), figure(warm, 2)]


def _peer(standing, name):
    peer = standing.peers[name]
    if not peer.tries(standing.case.name):
        return [peer.unsuited]
    if not (best := standing.best(name)):
        return [absence(standing.result(name)) or "failed"]
    cells = [figure(best.score, 4), figure(best.seconds), figure(best.warm, 2)]
    if verdict := standing.verdict(name):
        cells += [verdict.effort or "none", figure(verdict.sooner, 2), figure(verdict.lower)]
        cells.append(_VERDICTS[verdict.clauses])
    return cells
