"""Each stated limit is refused by name, in a process whose memory and processor time are capped."""

import json
import os
import subprocess
import sys

import pytest

from feasym.models import built_in

BRAKING = built_in()["braking"].read_text(encoding="utf-8")
CAPPED = """
import contextlib, io, json, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2 * 2**30,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
import feasym as fs
from feasym._cli import main

answers = []
for case in json.load(sys.stdin):
    with contextlib.redirect_stderr(io.StringIO()) as said:
        try:
            sys.argv = case.split()
            main() if sys.argv[0] == "feasym" else exec(case)
        except fs.ModelError as error:
            answers.append(str(error))
        except SystemExit as stop:
            answers.append(said.getvalue() if stop.code == 2 else f"status {stop.code}")
        else:
            answers.append("accepted")
print(json.dumps(answers))
"""


def dynamics(text):
    return BRAKING.replace('v = "a"', f'v = "{text}"')


def chain(table, first, link, length):
    lines = f'[{table}]\nk0 = "{first}"\n' + "".join(f'k{i + 1} = "{link.format(f"k{i}")}"\n' for i in range(length))
    return BRAKING.replace("[parameters]\n", lines) if table == "parameters" else BRAKING + lines


MODELS = {
    "8 MB at most": BRAKING + "#" * 2**23,
    "1,000,000 characters": dynamics("a+" * 500_000 + "a"),
    "nested over 100": dynamics("(" * 9999 + "a" + ")" * 9999),
    "too large to compute": dynamics("9**9**9"),
    "the product is too large": dynamics("*".join(["1e300"] * 999)),
    "v: a number in it is out of range": dynamics("pi**pi**pi**pi**pi"),
    "k3: a number in it is out of range": chain("parameters", 3, "exp({})", 9),
    "k10: a number in it is out of range": chain("parameters", 3, "{0}*({0} + 1)", 99),
    "nested over 50": chain("parameters", 3, "sin({})", 60),
    "over 5,000 operations": chain("parameters", 3, "sin({0}) + cos({0})", 99),
    "nested over 200": chain("definitions", "a", "sin({})", 400),
    "[states]: there are more than 2,000": "[states]\n" + "".join(f"x{i} = [0, 1]\n" for i in range(2001)),
    "more than 100,000": BRAKING.replace("[parameters]", "[parameters]\nk = [" + "1," * 100_001 + "]"),
    "not valid TOML: a number is too long": "k = " + "[" * 9999,
    "nested too deep": "k." * 99_999 + "k = 1",
    "horizon: got inf": BRAKING.replace("horizon = 5", "horizon = " + "9" * 400),
    "from 1 to 1,024": BRAKING.replace("[time]", "[time]\nsubsteps = 1e9"),
    "critic: got 1000000000": BRAKING + "[bases]\ncritic = 1e9",
}
CALLS = {
    "feasym show 0.toml": "8 MB at most",
    "feasym map braking --grid 100000": "100,000,000",
    "feasym map braking --grid 9**9**9": "too large to compute",
    "feasym map braking --horizon 1e6": "from 1 to 1,000",
    "feasym map braking --samples 1000000000": "from 1 to 50,000,000",
    "feasym map braking --duration 1e12": "1,000,000 steps",
    "feasym simulate braking --x0 9,1 --duration 1e12": "too many",
    "feasym solve satellite --degree 30": "2,000",
    "feasym collect pendulum --runs 1000000000": "runs",
    "feasym learn pendulum rows.csv": "10,000,000 rows",
    "fs.largest_efr(fs.load('braking'), grid=10**5)": "100,000,000",
    "fs.read_log('line.csv', fs.load('braking'))": "100,000 characters",
}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce a cap on memory")
def test_each_limit_is_refused(tmp_path):
    for number, text in enumerate(MODELS.values()):
        (tmp_path / f"{number}.toml").write_text(text, encoding="utf-8")
    (tmp_path / "rows.csv").write_text("t,x1,x2,u\n" + "0\n" * 10_001_000)
    (tmp_path / "line.csv").write_text("0," * 10**6)
    cases = {f"fs.load('{number}.toml')": message for number, message in enumerate(MODELS)} | CALLS
    done = subprocess.run(
        [sys.executable, "-c", CAPPED],
        input=json.dumps(list(cases)),
        cwd=tmp_path,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # each thread reserves memory
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    for (case, message), answer in zip(cases.items(), json.loads(done.stdout), strict=True):
        assert message in answer, case
