"""Why a line of TOML or an expression cannot be read, and what to write in its place."""

import re
import unicodedata

from feasym.symbolic.errors import ModelError, shorten

# The first pattern that is found gives the remedy. These see the line with its strings emptied and no comment.
_TOML = (
    (r"^\s*(```|~~~)", "remove the Markdown fence"),
    (r"[“”„‘’«»]", 'use straight quotes (")'),
    (r"−|–", "write the minus sign as -"),
    (r"^\s*(//|%|;)|\s(//|%)\s", "start a comment with #"),
    (r"^[^=]*'[^=]*=", "name the line after the state alone, without a prime"),
    (r"^[^=\[]*:", "write key = value"),
    (r"^\s*[^=\[\s][^=]*(?:[^\w\s.\"=-]|[^\x00-\x7f]|\s\w)[^=]*=|^\s*[^\x00-\x7f]\s*=", "put this name in quotes"),
    (r"[;,]\s*$", "end the line without that mark"),
    (r"=\s*[-+]?\d+,\d", "write decimals with a point"),
    (r"(?<![\w.])\.\d|\d\.(?!\d)", "write a digit on both sides of the point, as in 0.5"),
    (r"\b(True|False|TRUE|FALSE|Inf|INF)\b", "write true, false and inf in lower case"),
    (r"=\s*\(.*,.*\)|\[.*;", "write a list as [0, 10]"),
    (r"(?<![\w.])0\d", "write numbers without leading zeros or thousands marks"),
    (r"=\s*[-+]?[\d.]+\s*[A-Za-z%°]+\s*$", "give the number without a unit, and a product in quotes with its *"),
    (r"=\s*$", "give it a value"),
    (r"\"\".*\"|^[^\"]*\"[^\"]*$", "look for a missing quote, bracket or comma"),
    (r"=.*\S", "put names and expressions in quotes, and close each bracket"),
)
_EXPRESSION = (
    (r"^\s*$", "give a number or a formula"),
    (r"^[\w`'/()\[\] ]+=(?![=<>])(?!.*\belse\b)", "give only the right side, or in a constraint write <=, >= or =="),
    (r"(?<![<>=!])=(?!=)", "compare with <=, >= or =="),
    (r"&|\|\||\b(AND|OR|And|Or)\b|[<>≤≥].*,.*[<>≤≥]", 'join relations with "and" or "or"'),
    (r"\|", "write |x| as abs(x)"),
    (r"√", "write √x as sqrt(x)"),
    (r"°", "give angles in radians, such as 30*pi/180"),
    (r"\b(np|numpy|math|sp|sympy)\.|\b[A-Za-z]+\.[A-Za-z]\w*\(", "name functions without a module, such as sin(x)"),
    (r"[^\d\s]\s*\.[*/^]", "write *, / and ^ without a point"),
    (r"\d,\d", "write decimals with a point, such as 0.5"),
)
_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*"|\'[^\']*\')|#.*')
_LONGEST = 500  # characters that are searched


def bad_toml(text: str, error: Exception) -> ModelError:
    """`error` is the TOML parser's."""
    place = re.fullmatch(r"(.*) \(at (?:line (\d+), column (\d+)|end of document)\)", str(error), re.DOTALL)
    if not place:
        return ModelError("it is not valid TOML: a number is too long, or a list is nested too deep; shorten it.")
    lines = text.split("\n") if place[2] else text.rstrip().split("\n")
    number, column = int(place[2] or len(lines)), int(place[3] or 1)
    line, reason = lines[number - 1], place[1]
    if unseen := _invisible(line[column - 1 : column]):
        remedy = f"column {column} holds {unseen}; delete it or type a plain space"
    elif re.search("twice|overwrite|Duplicate|redefine", reason):
        remedy = "that name is given twice; keep one"
    elif re.search("Unescaped|hex value", reason):
        remedy = "write a backslash twice, or put the text in single quotes"
    elif not place[2] and re.search("Unclosed|Unterminated|Expected", reason):
        remedy = "the file ends too early; look for a missing quote or bracket, or a missing end"
    else:
        bare = _STRING_OR_COMMENT.sub(lambda found: '""' if found[1] else "", line[:_LONGEST])
        remedy = _remedy(_TOML, bare) or "a line is a [table], a key = value or a # comment; check the line above too"
    return ModelError(f"line {number}, «{shorten(line)}», is not valid TOML: {remedy}.")


def bad_expression(text: str, character: str = "") -> ModelError:
    """`character` is the first one that no expression may hold."""
    remedy = _remedy(_EXPRESSION, text[:_LONGEST])
    if not remedy and character:
        remedy = f"take out {_invisible(character) or f'the character {character}'}"
    remedy = remedy or "write it as in Python, such as 2*x**2 + sin(y), with every * and matching brackets"
    return ModelError(f'cannot read "{shorten(text)}"; {remedy}.')


def _remedy(table: tuple[tuple[str, str], ...], text: str) -> str:
    return next((remedy for pattern, remedy in table if re.search(pattern, text)), "")


def _invisible(character: str) -> str:
    if character.isprintable() or character in "\t\r":
        return ""
    return f"an invisible {unicodedata.name(character, 'character').lower()} (U+{ord(character):04X})"
