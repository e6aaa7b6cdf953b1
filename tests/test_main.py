import re
import subprocess
import sys


def test_the_demonstration_shows_a_robust_fit_that_equals_the_reference(tmp_path):
    run = subprocess.run([sys.executable, "-m", "elmfast"], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert not run.stderr
    config, plant, diabetes, generated = run.stdout.split("\n\n")
    assert "Instruction set" in config
    online, last = (float(re.search(rf"{label} +([\d.]+)", plant)[1]) for label in ("online", "last lab value"))
    assert online < last / 3
    assert "by suspect: {'tray 12'" in plant

    def error(section, label):
        return float(re.search(rf"{re.escape(label)} +([\d.]+) +[\d.]+ ms", section)[1])

    assert error(diabetes, "KernelELMRegressor()") < 1.1 * error(diabetes, "ridge regression")
    assert error(generated, "KernelELMRegressor()") < 0.5 * error(generated, 'KernelELMRegressor(loss="squared")')
    gaps = [float(gap) for gap in re.findall(r"differ by at most (\S+)", run.stdout)]
    assert len(gaps) == 2
    assert max(gaps) < 1e-8
