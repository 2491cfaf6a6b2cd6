"""Random definitions, each with the SQL that must give the same rows. Times are milliseconds."""

from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random

COLUMNS = {"id": "string", "seq": "int64", "k": "int64", "s": "string", "x": "int64", "y": "double", "b": "boolean"}
# Each stream ends with rows at twice this time, which close all that came before it.
CLOSED = 10_000_000

# The text and the SQL of each form, and the types of its holes.
FORMS: dict[str, list[tuple[str, str, list[str]]]] = {
    "int64": [
        ("({} + {})", "({} + {})", ["int64", "int64"]),
        ("({} - 2 * {})", "({} - 2 * {})", ["int64", "int64"]),
        ("({} / 3 % 5)", "({} // 3 % 5)", ["int64"]),
        ("abs(- {})", "abs(- {})", ["int64"]),
        ("len({})", "length({})", ["string"]),
        ("to_int({})", "trunc({})::BIGINT", ["double"]),
    ],
    "double": [
        ("({} + {})", "({} + {})", ["double", "int64"]),
        ("({} * 0.5 - {})", "({} * 0.5::DOUBLE - {})", ["double", "double"]),
        ("round({})", "round({})", ["double"]),
        ("(floor({}) + ceil({}))", "(floor({}) + ceil({}))", ["double", "double"]),
    ],
    "string": [
        ("concat({}, to_string({}))", "({} || {}::VARCHAR)", ["string", "int64"]),
        ("to_upper(trim({}))", "upper(trim({}))", ["string"]),
        ("sub_str({}, 1, 3)", "substr({}, 2, 2)", ["string"]),
        ("replace({}, 'o', {})", "replace({}, 'o', {})", ["string", "string"]),
        ("case({}, 0, {}, 1, 'one')", "(CASE {} WHEN 0 THEN {} WHEN 1 THEN 'one' END)", ["int64", "string"]),
    ],
    "boolean": [
        ("({} < {})", "({} < {})", ["int64", "double"]),
        ("({} >= {})", "({} >= {})", ["string", "string"]),
        ("({} != {})", "({} != {})", ["int64", "int64"]),
        ("({} || {} && !{})", "({} OR {} AND NOT {})", ["boolean"] * 3),
        ("in({}, 1, {})", "({} IN (1, {}))", ["int64", "int64"]),
        ("is_not_null({})", "({} IS NOT NULL)", ["double"]),
        ("starts_with({}, 'no')", "starts_with({}, 'no')", ["string"]),
        ("matches({}, 'o.t')", "regexp_matches({}, 'o.t')", ["string"]),
    ],
}
LITERALS = {
    "int64": ("2", "2::BIGINT"),
    "double": ("1.5", "1.5::DOUBLE"),
    "string": ("'north'", "'north'"),
    "boolean": ("true", "true"),
}


@dataclass
class Pipeline:
    """`text` ends in the middle of the last definition, and `sql` gives the rows at that point."""

    random: Random
    name: str
    text: str = ""
    sql: str = ""
    columns: dict[str, str] = field(default_factory=lambda: dict(COLUMNS))

    @classmethod
    def generate(cls, random: Random, name: str, number: int) -> "Pipeline":
        """Twelve numbers in a row take each head to each ending."""
        pipeline = cls(random, name)
        heads: list[Callable[[], None]] = [pipeline.stream, pipeline.union, pipeline.table_join, pipeline.stream_join]
        heads[number % 4]()
        common = [pipeline.filter, pipeline.filter, pipeline.project, pipeline.project]
        for _ in range(random.randrange(4)):
            random.choice([*common, pipeline.divide, pipeline.partition, pipeline.child])()
        endings: list[Callable[[], None]] = [pipeline.store, pipeline.aggregate, pipeline.windows]
        endings[number % 3]()
        pipeline.text = pipeline.text.replace("@", name)
        return pipeline

    def expression(self, kind: str, depth: int = 2) -> tuple[str, str]:
        if depth == 0 or self.random.random() < 0.25:
            names = [name for name, its_kind in self.columns.items() if its_kind == kind]
            return (self.random.choice(names),) * 2 if names and self.random.random() < 0.9 else LITERALS[kind]
        choices = [
            ("if({}, {}, {})", "(CASE WHEN {} THEN {} ELSE {} END)", ["boolean", kind, kind]),
            ("coalesce({}, {})", "coalesce({}, {})", [kind, kind]),
        ]
        text, sql, holes = self.random.choice(FORMS[kind] + choices)
        texts, sqls = zip(*(self.expression(hole, depth - 1) for hole in holes), strict=True)
        return text.format(*texts), sql.format(*sqls)

    def stream(self) -> None:
        self.text, self.sql = "@ := one", "FROM one"

    def union(self) -> None:
        self.text, self.sql = "@ := (union one, two)", "FROM one UNION ALL FROM two"

    def table_join(self) -> None:
        sign, kind = self.random.choice([("=", "INNER"), ("*=", "LEFT")])
        self.text = f"@ := (join one with table by_k by k {sign} k)"
        self.sql = f"SELECT l.t, {self.joined(['k'])} FROM one l {kind} JOIN facts r ON l.k = r.k"

    def stream_join(self) -> None:
        sign, kind = self.random.choice([("=", "INNER"), ("*=", "LEFT"), ("=*", "RIGHT")])
        keys, right = self.random.choice([["k"], ["id"], ["s", "b"]]), self.random.choice(["two", "two", "one"])
        within = self.random.choice([0, 100, 1_500])
        conditions = ", ".join(f"{key} {sign} {key}" for key in keys)
        self.text = f"@ := (join one with {right} by {conditions} within = {within}ms)"
        on = " AND ".join([*(f"l.{key} = r.{key}" for key in keys), f"abs(l.t - r.t) <= {within}"])
        self.sql = f"""SELECT greatest(l.t, r.t) AS t, {self.joined(keys)} FROM one l {kind} JOIN {right} r ON {on}
            WHERE l.t + r.t IS NOT NULL OR greatest(l.t, r.t) < {CLOSED}"""

    def joined(self, keys: list[str]) -> str:
        left = {f"l_{name}": f"coalesce(l.{name}, r.{name})" if name in keys else f"l.{name}" for name in COLUMNS}
        selected = left | {f"r_{name}": f"r.{name}" for name in COLUMNS if name not in keys}
        self.columns = {name: COLUMNS[name[2:]] for name in selected}
        return ", ".join(f"{sql} AS {name}" for name, sql in selected.items())

    def filter(self) -> None:
        text, sql = self.expression("boolean")
        self.text, self.sql = f"{self.text} -> (filter by {text})", f"FROM ({self.sql}) WHERE {sql}"

    def project(self) -> None:
        kinds = [*FORMS, self.random.choice(list(FORMS))]
        self.select({f"c{place}": (kind, *self.expression(kind)) for place, kind in enumerate(kinds)})

    def divide(self) -> None:
        """The rows that divide by zero fail."""
        (top, top_sql), (bottom, bottom_sql) = self.expression("int64", 0), self.expression("int64", 0)
        self.sql = f"FROM ({self.sql}) WHERE {bottom_sql} IS DISTINCT FROM 0 OR {top_sql} IS NULL"
        kept = {name: (kind, name, name) for name, kind in self.columns.items()}
        self.select(kept | {"ratio": ("int64", f"{top} / {bottom}", f"{top_sql} // nullif({bottom_sql}, 0)")})

    def select(self, items: dict[str, tuple[str, str, str]]) -> None:
        self.text += f" -> (project {', '.join(f'{text} as {name}' for name, (_, text, _) in items.items())})"
        self.sql = f"SELECT t, {', '.join(f'{sql} AS {name}' for name, (_, _, sql) in items.items())} FROM ({self.sql})"
        self.columns = {name: kind for name, (kind, _, _) in items.items()}

    def partition(self) -> None:
        key = self.random.choice([*self.columns, "const"])
        self.text += f" -> (partition by {key} partitions = {self.random.randint(1, 4)})"

    def child(self) -> None:
        parent = f"{self.name}_{len(self.text)}"
        self.text = f"{self.text.replace('@', parent)}{self.random.choice(['', ' -> (store stream)'])}\n@ := {parent}"

    def store(self) -> None:
        self.text += " -> (store stream)"

    def aggregate(self, options: str = "", bounds: tuple[str, ...] = ()) -> None:
        kinds = self.random.sample(list(FORMS), self.random.randrange(3))
        keys = {f"key{place}": (kind, *self.expression(kind, 1)) for place, kind in enumerate(kinds)}
        measures = {"total": ("count(*)", "count(*)")}
        for function in ["count", "sum", "avg", "min", "max"]:
            kind = self.random.choice(["int64", "double"] if function in ("sum", "avg") else list(FORMS))
            text, sql = self.expression(kind, 1)
            measures[f"the_{function}"] = f"{function}({text})", f"{function}({sql})"
        by = " by " + ", ".join(f"{text} as {name}" for name, (_, text, _) in keys.items()) if keys else ""
        self.text += f" -> (aggregate {', '.join(f'{text} as {name}' for name, (text, _) in measures.items())}{by}"
        self.text += f" {options})"
        named = {name: sql for name, (*_, sql) in [*keys.items(), *measures.items()]}
        selected = ", ".join([*bounds, *(f"{sql} AS {name}" for name, sql in named.items())])
        groups = ", ".join([*bounds, *keys]) or "()"
        self.sql = f"SELECT max(t) AS t, {selected} FROM ({self.sql}) GROUP BY {groups} HAVING count(*) > 0"
        self.columns = dict.fromkeys([*bounds, *named], "")

    def windows(self) -> None:
        size, hop = self.random.choice([(5_000, 5_000), (6_000, 2_000), (2_500, 1_000), (700, 700)])
        self.sql = f"""SELECT *, we - {size} AS ws
            FROM (SELECT *, unnest(range(t - t % {hop} + {hop}, t + {size} + 1, {hop})) AS we FROM ({self.sql}))
            WHERE we < {CLOSED}"""
        options = f"size = {size}ms hop = {hop}ms lateness = {self.random.choice([0, 3])}s window_cols = true"
        if self.random.random() < 0.5:
            self.aggregate(options, ("ws", "we"))
        else:
            self.aggregate(f"{options} store = false", ("ws", "we"))
            self.store()
