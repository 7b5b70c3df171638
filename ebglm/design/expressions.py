"""The code of a formula's factor: R's operators put into Python, and the syntax tree."""

import ast
import copy
import keyword
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any

_QUOTED = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`[^`]+`)""")


@dataclass(frozen=True)
class Expression:
    """A factor's code. In its tree a quoted name, by backticks or ``Q()``, is a plain name."""

    text: str
    tree: ast.expr

    def source(self, node: ast.expr) -> str:
        """A part of the code, as it stands in the text; "" for a link of a chained comparison."""
        if not hasattr(node, "col_offset"):
            return ""
        return self.text.encode()[node.col_offset : node.end_col_offset].decode()

    @property
    def names(self) -> list[str]:
        """The names whose values the code needs, leaving out the functions that it calls."""
        called = {node.func for node in ast.walk(self.tree) if isinstance(node, ast.Call)}
        return list(dict.fromkeys(n.id for n in free_names(self.tree) if n not in called))


def free_names(tree: ast.expr) -> Iterator[ast.Name]:
    """The names in some code, but for those that its lambdas and comprehensions define."""
    nodes = list(ast.walk(tree))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    return (name for name in names if name.id not in bound)


@lru_cache(maxsize=2048)
def as_function(node: ast.expr, parts: tuple[ast.expr, ...]) -> Callable[..., Any]:
    """Some code as a function of the values of some of its parts."""
    names = {id(part): ast.Name(f"_{i}", ast.Load()) for i, part in enumerate(parts)}
    parameters = ", ".join(name.id for name in names.values())
    body = ast.unparse(copy.deepcopy(node, names))  # which takes the names for the parts' copies
    return eval(f"lambda {parameters}: ({body})", {})


def as_code(name: str) -> str:
    """A column's name as it is written inside a call."""
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"


def blank_quotes(text: str) -> str:
    """The text with underscores inside its quotes and backticks, so that positions hold."""
    return _QUOTED.sub(lambda quote: quote[0][0] + "_" * (len(quote[0]) - 2) + quote[0][0], text)


def _replace_unquoted(text: str, pattern: str, replacement: str) -> str:
    parts = _QUOTED.split(text)
    parts[::2] = [re.sub(pattern, replacement, part) for part in parts[::2]]
    return "".join(parts)


def _read(text: str) -> Expression:
    """Parse code in which names may stand in backticks, which they keep."""

    def as_identifier(quote: re.Match[str]) -> str:
        return "_" * len(quote[0].encode()) if quote[0].startswith("`") else quote[0]

    tree = ast.parse(_QUOTED.sub(as_identifier, text), mode="eval").body
    expression = Expression(text, tree)
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and expression.source(node).startswith("`"):
            node.id = expression.source(node)
    return expression


class _Simplifying(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        node.id = node.id.strip("`")
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Name("Q"), [ast.Constant(str(name))]):
                return ast.copy_location(ast.Name(name, ast.Load()), node)
        return self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        """``a < x < b`` is ``(a < x) & (x < b)``, since Python's ``and`` takes no columns."""
        self.generic_visit(node)
        sides = zip([node.left, *node.comparators], node.ops, node.comparators, strict=False)
        links: list[ast.expr] = [ast.Compare(left, [op], [right]) for left, op, right in sides]
        return ast.copy_location(reduce(lambda a, b: ast.BinOp(a, ast.BitAnd(), b), links), node)


@lru_cache(maxsize=512)
def parse_expression(text: str) -> Expression:
    """The tree of a factor's code, once `to_python` has been applied."""
    return Expression(text, _Simplifying().visit(_read(text).tree))


def to_python(code: str) -> str:
    """Code in a standard layout, with R's ``^``, ``&`` and ``|`` written as Python needs them."""
    code = _replace_unquoted(_replace_unquoted(code.strip(), r"\^", "**"), r"\s+", " ")
    # In R these bind less tightly than a comparison, as Python's words for them do.
    in_words = _replace_unquoted(_replace_unquoted(code, "&", " and "), r"\|", " or ")
    tree = _read(in_words).tree
    return ast.unparse(tree if in_words == code else _WordsToSymbols().visit(tree))


class _WordsToSymbols(ast.NodeTransformer):
    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        symbol = ast.BitAnd() if isinstance(node.op, ast.And) else ast.BitOr()
        return reduce(lambda a, b: ast.BinOp(a, symbol, b), map(self.visit, node.values))
