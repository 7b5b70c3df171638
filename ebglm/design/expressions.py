"""The Python code of a formula's factor."""

import ast
import re
from dataclasses import dataclass
from functools import lru_cache

CALL, REMEMBER = "_call_", "_remember_"


@dataclass(frozen=True)
class Expression:
    """A factor's Python code, rewritten so that a column ``C`` and the function ``C`` can meet."""

    code: str
    names: dict[str, str]  # identifier in the code -> the name as the user wrote it
    compared: tuple[str, ...]  # identifiers whose gaps a comparison would turn into False


class _Remembering(ast.NodeTransformer):
    """Wraps each call that could summarise a column, so that its value can be kept."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "").removeprefix(CALL)
        if not re.fullmatch(
            r"(nan)?(mean|median|std|var|min|max|sum|quantile|percentile)|len", name
        ):
            return node
        return ast.Call(ast.Name(REMEMBER), [node], [])


@lru_cache(maxsize=512)
def parse_expression(text: str) -> Expression:
    """Find the names in a factor, those in backticks or ``Q("...")`` too."""
    quoted: dict[str, str] = {}

    def unquote(match: re.Match[str]) -> str:
        identifier = f"_quoted_{len(quoted)}"
        quoted[identifier] = match[1] or match[3]
        return identifier

    tree = ast.parse(re.sub(r"`([^`]+)`|\bQ\((['\"])(.+?)\2\)", unquote, text), mode="eval")
    nodes = list(ast.walk(tree))
    for node in nodes:
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            node.func.id = CALL + node.func.id
    variables = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {node.id for node in variables if isinstance(node.ctx, ast.Store)}
    bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    names = {v.id: quoted.get(v.id, v.id.removeprefix(CALL)) for v in variables}
    comparisons = [node for node in nodes if isinstance(node, ast.Compare)]
    if re.search(r"(is|not|fill)(na|null)|nan_to_num", text):  # the user deals with the gaps
        comparisons = []
    compared = [n.id for node in comparisons for n in ast.walk(node) if isinstance(n, ast.Name)]
    return Expression(
        ast.unparse(tree if bound else _Remembering().visit(tree)),
        {identifier: name for identifier, name in names.items() if identifier not in bound},
        tuple(name for name in compared if name not in bound),
    )
