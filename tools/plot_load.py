"""Draws docs/performance.png from the Higgs table of docs/performance.md, so that the two cannot differ."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

PAGE = Path(__file__).parents[1] / "docs/performance.md"
OURS = "streamtts, H100, random weights"


def main() -> None:
    section = PAGE.read_text().split("### Higgs")[1].split("###")[0]
    rows = [[cell.strip() for cell in row.split("|")] for row in re.findall(r"^\| (\d.*)\|$", section, re.MULTILINE)]
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
    for column, (panel, title) in enumerate(zip(panels, ["First audio, ms", "Audio seconds a second"]), start=1):
        points = [(OURS, row[0], row[column]) for row in rows]
        points += [(f"{row[5]}, published", row[0], row[column + 2]) for row in rows]
        for name in dict.fromkeys(name for name, _, value in points if value):
            line = [(int(clients), float(value)) for label, clients, value in points if label == name and value]
            panel.plot(*zip(*line), "o-" if name == OURS else "s--", label=name)
        panel.set_xscale("log", base=2)
        panel.set_xticks([int(row[0]) for row in rows], [row[0] for row in rows])
        panel.set(title=title, xlabel="Clients", ylim=(0, None))
        panel.grid(alpha=0.3)
    panels[1].legend(frameon=False)
    figure.savefig(PAGE.with_suffix(".png"), dpi=110)


if __name__ == "__main__":
    main()
