"""What the report shows of how the labels relate: their tree, and the association rules among them."""

import base64
import json
from collections.abc import Iterator
from typing import Any

from mlx.datasets import LabelSpace
from mlx.datasets.labels.associations import EXCLUDES, IMPLIES, associations, mined_hierarchy
from mlx.datasets.labels.hierarchy import parents_first
from mlx.evaluation import Evaluation

_RULES_SHOWN = 12
_LEVELS_NESTED = 20


def label_structure(space: LabelSpace, evaluation: Evaluation) -> dict[str, Any]:
    """Return the variables of structure.html."""
    labels = evaluation.calibrated.labels.aligned(space)
    found, mined = associations(labels), mined_hierarchy(labels)
    by_relation = ([rule for rule in found if rule.relation == relation] for relation in (IMPLIES, EXCLUDES))
    shown = [rule for rules in by_relation for rule in rules[:_RULES_SHOWN]]
    content = base64.b64encode(json.dumps(mined, indent=1).encode()).decode()
    return {
        "tree": list(_tree(space, evaluation.per_label)) if space.parents else [],
        "levels": sorted(set(evaluation.per_label.get("level", ()))),
        "associations": [rule._replace(first=space[rule.first], second=space[rule.second]) for rule in shown],  # type: ignore[arg-type]
        "association_count": len(found),
        "mined_hierarchy": f"data:application/json;base64,{content}" if mined else None,
    }


def _tree(space: LabelSpace, table: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the roots. A label with several parents stands under the first, and very deep ones stand side by side."""
    nodes: dict[str, dict[str, Any]] = {
        name: {"label": name, "support": table["support"][place], "f1": table["f1"][place], "children": []}
        for place, name in enumerate(space)
    }
    shown_under: dict[str, list[str]] = {}
    for name in parents_first(space.parents, "the hierarchy"):
        above = space.parents.get(name)
        shown_under[name] = [*shown_under[above[0]], above[0]][:_LEVELS_NESTED] if above else []
    for name, node in nodes.items():
        if path := shown_under.get(name):
            others = [parent for parent in space.parents[name] if parent != path[-1]]
            nodes[path[-1]]["children"].append(node | {"others": others})
        else:
            yield node
