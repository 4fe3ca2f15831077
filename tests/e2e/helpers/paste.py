"""Makes the edits that `kerntap try` prints, as a user would, and by nothing but what it says."""

import ast
import re
import textwrap

PLACES = {"before": "before", "after": "after", "indent": "around", "pass": "arguments"}


def recommended_on_screen(screen):
    """The edits under "Recommended", in the form that the JSON has them."""
    paragraph = screen[screen.index("Recommended: ") :].split("\n\n")[0] + "\n"
    found = re.findall(r"^  \S+:(\d+): (.*):\n((?:      .*\n)+)", paragraph, re.MULTILINE)
    return [
        {"line": int(line), "place": PLACES[how.split()[0]], "instruction": how, "code": textwrap.dedent(code).strip()}
        for line, how, code in found
    ]


def pasted(source, edits):
    # From the bottom up, and on one line what comes after it first, so that no edit moves the line of another.
    order = {"after": 0, "arguments": 1, "around": 2, "before": 3}
    for edit in sorted(edits, key=lambda edit: (-edit["line"], order[edit["place"]])):
        paste = with_arguments if edit["place"] == "arguments" else with_statements
        source = paste(source, edit)
    return source


def with_statements(source, edit):
    lines, line = source.splitlines(keepends=True), edit["line"]
    edge = "end_lineno" if edit["place"] == "after" else "lineno"
    statements = [
        node
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.stmt)
        and getattr(node, edge) == line
        and not lines[node.lineno - 1][: node.col_offset].strip()
    ]
    indented_like = re.search(r"indented like line (\d+)", edit["instruction"])
    statement = [node for node in statements if node.lineno == int(indented_like[1] if indented_like else line)][-1]
    code = textwrap.indent(edit["code"] + "\n", " " * statement.col_offset)
    if edit["place"] == "around":
        lines[line - 1 : statement.end_lineno] = ["    " + text for text in lines[line - 1 : statement.end_lineno]]
    lines.insert(line if edit["place"] == "after" else line - 1, code)
    return "".join(lines)


def with_arguments(source, edit):
    function, lines = edit["instruction"].split()[-1], source.splitlines(keepends=True)
    (call,) = [
        node
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Call) and node.lineno == edit["line"] and ast.unparse(node.func).endswith(function)
    ]
    added = ast.parse(f"f({edit['code']})").body[0].value.keywords
    call.keywords = [keyword for keyword in call.keywords if keyword.arg not in {new.arg for new in added}] + added
    before, after = lines[call.lineno - 1][: call.col_offset], lines[call.end_lineno - 1][call.end_col_offset :]
    lines[call.lineno - 1 : call.end_lineno] = [before + ast.unparse(call) + after]
    return "".join(lines)
