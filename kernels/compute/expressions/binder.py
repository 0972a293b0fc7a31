"""Checks sqlglot's tree against a schema, and builds its program."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import pyarrow as pa
from sqlglot import exp

from tailrace.kernels.columns.names import Names
from tailrace.kernels.compute.expressions import kinds, literals, refusals, sql
from tailrace.kernels.compute.expressions.builder import BOOL, Builder
from tailrace.kernels.compute.expressions.functions import (
    FORMS,
    FUNCTIONS,
    casts,
    nested,
    operators,
)
from tailrace.kernels.compute.expressions.functions.numbers import negated
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.compute.plan_cache import cached_plan
from tailrace.kernels.errors import UsageError

_CAST_OPTIONS = ("format", "default", "action")
_ARITHMETIC: dict[type, str] = {
    exp.Add: "add",
    exp.Sub: "sub",
    exp.Mul: "mul",
    exp.Div: "div",
    exp.Mod: "mod",
    exp.IntDiv: "quotient",
}
# Each maps to an operation, and to whether its sides are swapped.
_COMPARISONS: dict[type, tuple[str, bool]] = {
    exp.LT: ("lt", False),
    exp.LTE: ("le", False),
    exp.GT: ("lt", True),
    exp.GTE: ("le", True),
    exp.EQ: ("eq", False),
}


class Binder:
    """Binds the expressions of one program. Each may use the names defined before it."""

    def __init__(self, schema: pa.Schema) -> None:
        self.builder = Builder()
        self._schema = schema
        self._given = Names(schema.names)
        self._defined: dict[str, int] = {}
        self._defined_by_lower_case: dict[str, set[str]] = defaultdict(set)

    def define(self, name: str, term: int) -> None:
        self._defined[name] = term
        self._defined_by_lower_case[name.lower()].add(name)

    def bind(self, node: exp.Expr) -> int:
        """Adds the instructions for a node, and returns the term of its value."""
        b = self.builder
        if isinstance(node, exp.Paren):
            return self.bind(node.this)
        if isinstance(node, exp.Literal):
            return self._literal(node)
        outer, b.origin = b.origin, f"`{sql.shown(node)}`"
        term = self._operation(node)
        b.origin = outer
        return term

    def _literal(self, node: exp.Literal) -> int:
        if not node.is_string:
            return self._number(node.this)
        try:
            return self.builder.literal(node.this.encode(), pa.string())
        except UnicodeEncodeError:
            raise UsageError(f"the text {node.this[:80]!r} is not valid Unicode") from None

    def _number(self, text: str) -> int:
        value, kind = literals.from_number(text)
        term = self.builder.literal(value, kind)
        self.builder.notes.note_literal(term, text, kind)
        return term

    def _operation(self, node: exp.Expr) -> int:
        b, bind = self.builder, self.bind
        if type(node) in FORMS and (found := FORMS[type(node)](self, node)) is not None:
            return found
        if type(node) in _ARITHMETIC:
            sides = [bind(node.this), bind(node.expression)]
            return operators.arithmetic(b, _ARITHMETIC[type(node)], *sides)
        if type(node) in _COMPARISONS:
            operation, swaps = _COMPARISONS[type(node)]
            sides = [bind(node.this), bind(node.expression)]
            return b.compare(operation, *(sides[::-1] if swaps else sides))
        match node:
            case exp.Column():
                return self._column(node)
            case exp.Null():
                return b.literal(None, pa.null())
            case exp.Boolean():
                return b.literal(int(node.this), BOOL)
            case exp.Neg(this=exp.Literal(is_string=False) as number):
                return self._number(f"-{number.this}")
            case exp.Neg():
                return negated(b, bind(node.this))
            case exp.And() | exp.Or():
                return b.join(node.key, [bind(part) for part in node.flatten(unnest=False)])
            case exp.Not():
                return self._not(bind(node.this))
            case exp.NEQ():
                return self._not(b.compare("eq", bind(node.this), bind(node.expression)))
            case exp.Between() if not node.args.get("symmetric"):
                low, x, high = (bind(node.args[name]) for name in ("low", "this", "high"))
                return b.join("and", [b.compare("le", low, x), b.compare("le", x, high)])
            case exp.In() if not any(map(node.args.get, ("query", "unnest", "field"))):
                return b.is_in(bind(node.this), [bind(item) for item in node.expressions])
            case exp.Is():
                return self._not(self._is(node)) if node.args.get("negate") else self._is(node)
            case exp.Case() | exp.If():
                return self._case(node)
            case exp.Cast() if not any(map(node.args.get, _CAST_OPTIONS)):
                cast = casts.try_cast if isinstance(node, exp.TryCast) else casts.cast
                return cast(b, bind(node.this), sql.named_type(node.to))
        return self._function(node)

    def _not(self, term: int) -> int:
        return self.builder.emit("not", self.builder.truth(term))

    def _column(self, node: exp.Column) -> int:
        """Binds a column's name, in which `a.b` is the field `b` of the column `a`."""
        if not all(isinstance(part, exp.Identifier) for part in node.parts):
            raise self.builder.refuse("`*` is not supported; name one column or field")
        first, *fields = node.parts
        is_quoted = bool(first.args.get("quoted"))
        hint = ". Text takes single quotes" if is_quoted else ""
        if fields:
            hint = '. A dot reaches into a struct; quote a name with a dot, as "a.b"'
        term = self._named(first.name, is_quoted, hint)
        for field in fields:
            term = nested.field(self.builder, term, field.name)
        return term

    def _named(self, name: str, is_quoted: bool, hint: str) -> int:
        alike = {*self._given.alike(name), *self._defined_by_lower_case[name.lower()]}
        if len(alike) == 1 and not is_quoted:
            (name,) = alike
        if name not in alike:
            try:
                Names(list(dict.fromkeys([*self._schema.names, *self._defined]))).index(
                    name, "its input"
                )
            except UsageError as error:
                raise UsageError(f"{error}{hint}") from None
        if name not in self._given.places:
            return self._defined[name]
        if len(self._schema.get_all_field_indices(name)) > 1:
            raise UsageError(f"its input has several columns called {name!r}")
        self.builder.named.append(name)
        kind = kinds.computed_type(self._schema.field(name).type)
        return self.builder.emit("column", detail=name, to=kind)

    def _is(self, node: exp.Is) -> int:
        b, term = self.builder, self.bind(node.this)
        if isinstance(node.expression, exp.Null):
            return b.is_null(term)
        if not isinstance(node.expression, exp.Boolean):
            raise b.refuse("IS takes NULL, TRUE or FALSE")
        condition = term if node.expression.this else self._not(term)
        return b.choose([condition], [b.literal(1, BOOL), b.literal(0, BOOL)])

    def _case(self, node: exp.Expr) -> int:
        b, is_if = self.builder, isinstance(node, exp.If)
        arms: Sequence[exp.Expr] = [node] if is_if else node.args["ifs"]
        conditions = [self.bind(arm.this) for arm in arms]
        if not is_if and node.this:
            subject = self.bind(node.this)
            conditions = [b.compare("eq", subject, value) for value in conditions]
        last = node.args.get("false" if is_if else "default") or exp.Null()
        return b.choose(
            conditions, [*(self.bind(arm.args["true"]) for arm in arms), self.bind(last)]
        )

    def _function(self, node: exp.Expr) -> int:
        b = self.builder
        is_anonymous = isinstance(node, exp.Anonymous)
        name = node.name.lower() if is_anonymous else node.key
        if name not in FUNCTIONS or not isinstance(node, exp.Func):
            raise b.refuse(refusals.problem_of(node))
        arguments, function = list(node.iter_expressions()), FUNCTIONS[name]
        if not function.fewest <= len(arguments) <= function.most:
            raise b.refuse(f"{refusals.name_of(node)} cannot take {len(arguments)} arguments")
        return function.build(b, *[self.bind(argument) for argument in arguments])


@cached_plan
def condition_program(text: str, schema: pa.Schema) -> Program:
    binder, tree = Binder(schema), sql.parse(text)
    binder.builder.origin = f"`{sql.shown(tree)}`"
    return binder.builder.finish([binder.builder.truth(binder.bind(tree))])


@cached_plan
def values_program(named: tuple[tuple[str, str], ...], schema: pa.Schema) -> Program:
    """Builds the program for pairs of a name and an expression."""
    binder, results = Binder(schema), []
    for name, text in named:
        try:
            results.append(binder.bind(sql.parse(text)))
        except UsageError as error:
            raise UsageError(f"{name}: {error}") from None
        binder.define(name, results[-1])
    return binder.builder.finish(results)
