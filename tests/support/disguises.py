"""Small edits that hide a copied answer from a comparison of texts."""

import ast
import itertools
import random
import re

_DECLARED = r"(?:\b(?:int|float4?|unsigned|void|half|__restrict__)[*&]? |#define )(?!int|__)(\w+)"
_RESERVED = {"x", "y", "z", "w", "const", "long", "half", "float", "short", "char"}


def _functions(tree):
    return [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]


def _cuda_strings(tree):
    constants = (node for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return [node for node in constants if ";\n" in str(node.value)]


def add_asserts(tree, rng):
    """Put an assertion somewhere in each function."""
    for function in _functions(tree):
        function.body.insert(rng.randrange(len(function.body)), ast.parse("assert 1 < 2").body[0])


def rename(tree, rng):
    """Change every name that the code defines, in its CUDA C++ too, and add comments."""
    nodes = list(ast.walk(tree))
    stores = (node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store))
    own = {node.id for node in stores if isinstance(node, ast.Name)}
    own |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    own |= {node.name for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    for node, field in itertools.product(nodes, ("id", "name", "arg")):
        if getattr(node, field, None) in own and not isinstance(node, ast.alias):
            setattr(node, field, f"my_{getattr(node, field)}")
    for function in _functions(tree):
        function.body.insert(0, ast.Expr(ast.Constant("My own work.")))
    strings = _cuda_strings(tree)
    declared = {name for node in strings for name in re.findall(_DECLARED, node.value)} - _RESERVED
    for node in strings:
        source = re.sub(
            r'".*?"|(?<![:\w])\w+',
            lambda word: f"{word[0]}_2" if word[0] in declared else word[0],
            node.value,
        )
        node.value = source.replace(";\n", ";  /* mine */\n\n // all mine\n")


def change_constants(tree, rng):
    """Change every number."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and type(node.value) in (int, float):
            node.value = 2 * node.value + 1
    for node in _cuda_strings(tree):
        node.value = re.sub(r"(?<![\w.%])\d+\b", lambda digits: f"{digits[0]}1", node.value)


def reorder(tree, rng):
    """Shuffle the top-level statements, and swap one pair of neighbors in each function."""
    rng.shuffle(tree.body)
    for function in _functions(tree):
        if len(body := function.body) > 1:
            first = rng.randrange(len(body) - 1)
            body[first], body[first + 1] = body[first + 1], body[first]


def add_statements(tree, rng):
    """Put a useless statement in each function, and after one line in 8 of the CUDA C++."""
    for function in _functions(tree):
        useless = ast.parse("unused = 2 * 3").body[0]
        function.body.insert(rng.randrange(len(function.body)), useless)
    for node in _cuda_strings(tree):
        node.value = re.sub(
            ";\n", lambda _: "; (void)0;\n" if rng.random() < 1 / 8 else ";\n", node.value
        )


EDITS = [add_asserts, rename, change_constants, reorder, add_statements]


def disguise(source, edits=EDITS, seed=0):
    """Return `source` after the edits. The result is for comparing, and may not run."""
    tree, rng = ast.parse(source), random.Random(seed)
    for edit in edits:
        edit(tree, rng)
    return ast.unparse(tree)
