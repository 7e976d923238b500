import re
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

PACKAGE = Path(__file__).parent.parent / "tunnel_slam"


def test_imports_between_the_parts_run_one_way():
    uses = defaultdict(set)
    for file in PACKAGE.rglob("*.py"):
        part = file.relative_to(PACKAGE).parts[0].removesuffix(".py")
        uses[part] |= set(re.findall(r"from tunnel_slam\.(\w+)", file.read_text())) - {part}
    order = list(TopologicalSorter(uses).static_order())  # raises on a cycle, and names it
    assert order.index("formats") < order.index("slam") < order.index("cli")
