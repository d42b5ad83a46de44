"""The pages of the manual, and the shell commands in their code blocks."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


@dataclass
class Command:
    text: str  # without a comment at its end
    status: int = 0  # N for a comment "exits with N", or 1 if the output that is shown has a line "FAILED..."


def is_complete(script):
    """A loop, a pipe or a here-document may go on in the next line."""
    if script.endswith("\\"):
        return False
    parsed = subprocess.run(["bash", "-n"], input=script, capture_output=True, text=True)
    return parsed.returncode == 0 and not parsed.stderr


def read_command(first_line, lines):
    script = first_line
    while not is_complete(script):
        following = next(lines, None)
        if following is None:
            raise ValueError(f"not a shell command: {first_line}")
        script = script[:-1] + following.lstrip() if script.endswith("\\") else f"{script}\n{following}"
    comment = re.search(r" +#[^\n'\"]*\Z| {2,}#.*\Z", script)
    if not comment:
        return Command(script)
    status = re.search(r"exits with (\d+)", comment[0])
    return Command(script[: comment.start()], int(status[1]) if status else 0)


def commands_in(page):
    """Every line of a shell block. In any other block, the lines after a prompt "$ ", and the rest is output."""
    commands = []
    for indent, language, block in BLOCK.findall(page):
        lines = (line.removeprefix(indent) for line in block.splitlines())
        shown = None
        for line in lines:
            if language in ("sh", "bash", "shell"):
                if line.strip() and not line.lstrip().startswith("#"):
                    commands.append(read_command(line, lines))
            elif line.startswith("$ "):
                shown = read_command(line[2:], lines)
                commands.append(shown)
            elif shown and line.startswith("FAILED"):
                shown.status = 1
    return commands


def substituted(text, replacements):
    for pattern, replacement in replacements.items():
        text = re.sub(pattern, replacement, text)
    return text
