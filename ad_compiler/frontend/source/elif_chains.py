"""Cuts long `elif` chains into runs, since generated code may not nest as deeply as they would."""

from __future__ import annotations

import ast
import copy

RUN = 16


def _links(node: ast.If) -> list[ast.If]:
    links = [node]
    while len(rest := links[-1].orelse) == 1 and isinstance(rest[0], ast.If):
        links.append(rest[0])
    return links


class _Cutter(ast.NodeTransformer):
    def visit_If(self, node: ast.If) -> ast.AST | list[ast.stmt]:
        if len(links := _links(node)) <= 2 * RUN:
            return self.generic_visit(node)
        flag = f"unmatched_{node.lineno}_{node.col_offset}"

        def setting(value: bool, place: ast.If) -> ast.stmt:
            assignment = ast.Assign([ast.Name(flag, ast.Store())], ast.Constant(value))
            return ast.copy_location(assignment, place)

        statements = [setting(True, node)]
        for k in range(0, len(links), RUN):
            if k + RUN < len(links):
                links[k + RUN - 1].orelse = [setting(True, links[k + RUN])]
            run = ast.If(ast.Name(flag, ast.Load()), [setting(False, links[k]), links[k]], [])
            statements.append(ast.copy_location(run, links[k]))
        return [ast.fix_missing_locations(self.visit(each)) for each in statements]


def in_runs(function: ast.AST) -> ast.AST:
    """`function` itself, unless it has such a chain."""
    chains = (node for node in ast.walk(function) if isinstance(node, ast.If))
    is_long = any(len(_links(node)) > 2 * RUN for node in chains)
    return _Cutter().visit(copy.deepcopy(function)) if is_long else function
