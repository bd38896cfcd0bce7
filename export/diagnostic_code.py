"""Recognizes source code that only prints, warns, asserts or raises, and so cannot change a network's result."""

import ast
import functools
import inspect
import linecache
import re
from types import FrameType

import torch

_REPORTING_CALL = re.compile(
    r"(^|\.)(p?print(_log)?|warn(ing)?(_once)?|_?assert\w*|_check|exit)$"
    r"|log(ger|ging)?(\(.*\))?\.(debug|info|error|critical|exception|log)$"
    r"|(stdout|stderr|tqdm)\.(write|flush)$",
    re.IGNORECASE,
)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


def is_diagnostic(frame: FrameType) -> bool:
    """Whether the statement that `frame` is running only reports. Without its source, the answer is no."""
    where = inspect.getframeinfo(frame, 0).positions
    if where is None or where.lineno is None:
        return False
    source = "".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals))
    tensors = frozenset(name for name, held in frame.f_locals.items() if isinstance(held, torch.Tensor))
    return _is_diagnostic_at(source, (where.lineno, where.col_offset or 0), tensors)


@functools.lru_cache(maxsize=256)
def _is_diagnostic_at(source: str, place: tuple[int, int], tensors: frozenset[str]) -> bool:
    try:
        nodes = ast.walk(ast.parse(source))
    except SyntaxError:  # a notebook's cell, or a file that has changed since it was imported
        return False
    around = [node for node in nodes if isinstance(node, ast.stmt | ast.Lambda) and _contains(node, place)]
    functions = [node for node in around if isinstance(node, _FUNCTIONS)]
    return bool(functions) and _Function(functions[-1], tensors).only_reports(around[-1], frozenset())


def _contains(node: ast.stmt | ast.expr, place: tuple[int, int]) -> bool:
    return (node.lineno, node.col_offset) <= place < (node.end_lineno or 0, node.end_col_offset or 0)


class _Function:
    """The statements of one function, and where each of its names is read. `tensors` are those that hold one."""

    def __init__(self, definition: ast.AST, tensors: frozenset[str]) -> None:
        self.tensors = tensors
        self.parents = {child: node for node in ast.walk(definition) for child in ast.iter_child_nodes(node)}
        declarations = (node for node in self.parents if isinstance(node, ast.Global | ast.Nonlocal))
        self.shared_names = {name for node in declarations for name in node.names}

    def only_reports(self, statement: ast.AST, assumed: frozenset[ast.AST]) -> bool:
        """`assumed` holds the statements already being judged, since a name and its uses refer to each other."""
        if statement in assumed:
            return True
        if any(map(_may_write, ast.walk(statement))):
            return False
        assumed |= {statement}
        match statement:
            case ast.Assert() | ast.Raise():
                return not any(isinstance(node, ast.Try) and node.handlers for node in self._ancestors(statement))
            case ast.Pass():
                return True
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(owner), name))) if self._is_operator(owner, name):
                return True  # its result is thrown away, as where `x.clamp(0, 1)` was meant to be in place
            case ast.Expr(ast.Call(function)):
                return bool(_REPORTING_CALL.search(ast.unparse(function)))
            case ast.If(_, body, otherwise):
                return all(self.only_reports(part, assumed) for part in body + otherwise)
            case ast.Assign(targets):
                readers = [self._readers(name) for target in targets for name in getattr(target, "elts", [target])]
                return all(readers) and all(self.only_reports(part, assumed) for some in readers for part in some)
        return False

    def _is_operator(self, owner: str, name: str) -> bool:
        return (owner == "torch" or owner in self.tensors) and hasattr(torch.Tensor, name) and hasattr(torch, name)

    def _readers(self, target: ast.AST) -> list[ast.AST]:
        """The statements that read a local variable. Any other target has none that can be known."""
        if not isinstance(target, ast.Name) or target.id in self.shared_names:
            return []
        uses = [node for node in self.parents if isinstance(node, ast.Name) and node.id == target.id]
        reads = [x for x in uses if isinstance(x.ctx, ast.Load) or isinstance(self.parents[x], ast.AugAssign)]
        return [next(node for node in self._ancestors(read) if isinstance(node, ast.stmt)) for read in reads]

    def _ancestors(self, node: ast.AST) -> list[ast.AST]:
        return [self.parents[node], *self._ancestors(self.parents[node])] if node in self.parents else []


def _may_write(node: ast.AST) -> bool:
    """PyTorch's in-place methods end in one underscore."""
    match node:
        case ast.Call(ast.Attribute(attr=name)):
            return name.endswith("_") and not name.endswith("__")
        case ast.keyword("inplace" | "out") | ast.NamedExpr():
            return True
    return False
