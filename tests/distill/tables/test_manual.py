import re
from pathlib import Path

PAGE = (Path(__file__).parents[3] / "docs" / "data-files.md").read_text()


def test_the_example_runs_and_prints_what_it_says(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (example,) = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    exec(example, {})
    printed = [line.split(";")[0] for line in capsys.readouterr().out.splitlines()]
    assert printed == re.findall(r"^# ([^;]*);", example, re.MULTILINE)
