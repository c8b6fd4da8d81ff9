"""Every job through Python and the command line, cold and warm, small and large, on plants that are not built in."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import jobs
from harness import duration, fresh, process, timed

import feasym as fs

HEADER = ["job", "peer", "its run", "Python, again", "Python, first", "command", "command, empty cache", "answers"]
PLANTS = [str(Path(__file__).parent / "plants" / f"{name}.toml") for name in ("maglev", "servo", "tanks")]
# What a peer's script imports. Each also saves a picture, as the commands do.
SCRIPTS = {
    "hj-reachability": "hj_reachability",
    "plain NumPy": "numpy",
    "pycaputo": "pycaputo",
    "do-mpc": "do_mpc",
}
DRAWING = "import io, matplotlib.pyplot as p; p.imshow([[0, 1]]); p.savefig(io.BytesIO(), dpi=150)"
SIZED = {"map": 2, "simulate": 2, "largest": 2, "solve": 2, "constrain": 2, "certify": 1, "export": 1, "report": 1}


def in_python(job, model, size, folder):
    _, call, answer = getattr(jobs, f"{job}_job")(fs.load(model), size, Path(folder))
    first, again = timed(call)[0], timed(call)
    return first, again[0], answer(again[1])


def peer_of(job, model, size):
    peer = getattr(jobs, f"{job}_peer", None)
    return peer and peer(fs.load(model), size)


def command(words, model, folder, **environment):
    arguments = ["-m", "feasym", words[0], model, *words[1:], "--out", folder, "--json"]
    return timed(lambda: json.loads(process(*arguments, **environment)))[0]


def measure(job, model, size, folder):
    if job == "solve":  # HJB solvers take no constraints
        model = str(fs.save(jobs.unconstrained(fs.load(model)), Path(folder) / Path(model).name))
    words = [str(word) for word in getattr(jobs, f"{job}_job")(fs.load(model), size, Path(folder))[0]]
    cache = {"XDG_CACHE_HOME": str(Path(folder) / f"cache-{job}")}
    process("-c", DRAWING, **cache)  # Matplotlib's own cache is warm on both sides
    cold = None if size else command(words, model, folder, **cache)
    (first, again, answer), _ = fresh(in_python, job, model, size, folder, **cache)
    times, peers = [again, first, command(words, model, folder, **cache), cold], [None] * 4
    cells = ["", ""]
    if found := fresh(peer_of, job, model, size)[0]:
        name, building, running, theirs = found
        script = f"import {SCRIPTS.get(name, 'casadi')}; {DRAWING}"
        whole = timed(lambda: process("-W", "ignore", "-c", script, **cache), 2)[0] + building + running
        peers, cells, answer = (
            [running, building + running, whole, whole],
            [name, duration(running)],
            f"{answer}; peer {theirs}",
        )
    for ours, peer in zip(times, peers, strict=True):
        cells.append("" if ours is None else duration(ours) + (f", {peer / ours:.1f}x" if peer else ""))
    return [*cells, answer]


def main(*models):
    cases = [(job, model, sizes) for model in models or PLANTS for job, sizes in SIZED.items()]
    cases += [] if models else [("learn", "pendulum", 2), ("consensus", "intermittent_consensus", 1)]
    for job, model, sizes in cases:
        with tempfile.TemporaryDirectory() as folder:
            for size in range(sizes):
                title = f"{job} {Path(model).stem}" + (", small", ", large")[size] * (sizes > 1)
                try:
                    print("|", " | ".join([title, *measure(job, model, size, folder)]), "|", flush=True)
                except subprocess.CalledProcessError as error:
                    if "--json" not in error.cmd:  # only the command may refuse
                        raise
                    print(f"| {job} {Path(model).stem} |{' |' * (len(HEADER) - 2)} refused |", flush=True)
                    break


if __name__ == "__main__":
    main(*sys.argv[1:])
