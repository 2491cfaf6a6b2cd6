"""Random definitions, each with the SQL that must give the same rows. Times are milliseconds."""

from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random

COLUMNS = {"id": "string", "seq": "int64", "k": "int64", "s": "string", "x": "int64", "y": "double", "b": "boolean"}
SQL_TYPES = {"string": "VARCHAR", "int64": "BIGINT", "double": "DOUBLE", "boolean": "BOOLEAN"}
NUMBERS = ["int64", "double"]

# Each function's SQL, and the types that it takes if not all. `{0}` is its argument, and `t` the event time.
FUNCTIONS = {
    "count": ("count({0})", None),
    "sum": ("sum({0})", NUMBERS),
    "avg": ("avg({0})", NUMBERS),
    "min": ("min({0})", None),
    "max": ("max({0})", None),
    "first": ("first({0} ORDER BY t, {0}) FILTER ({0} IS NOT NULL)", None),
    "last": ("last({0} ORDER BY t, {0}) FILTER ({0} IS NOT NULL)", None),
    "count_distinct": ("count(DISTINCT {0})", None),
    "variance": ("var_samp({0})", NUMBERS),
    "stddev": ("stddev_samp({0})", NUMBERS),
    "increase": ("increase(list({{'t': t, 'v': {0}}} ORDER BY t, {0}) FILTER ({0} IS NOT NULL))", NUMBERS),
    "time_weighted_avg": ("weighted(list({{'t': t, 'v': {0}}} ORDER BY t, {0}) FILTER ({0} IS NOT NULL))", NUMBERS),
}
# The results of these are rounded, so no later step may compute with them.
INEXACT = ["avg", "variance", "stddev", "time_weighted_avg"]
MACROS = """
    SET order_by_non_integer_literal = true;
    CREATE MACRO increase(readings) AS list_sum([
        CASE WHEN i = 1 THEN 0 WHEN r.v < readings[i - 1].v THEN r.v ELSE r.v - readings[i - 1].v END::DOUBLE
        FOR r, i IN readings]);
    CREATE MACRO weighted(readings) AS coalesce(
        list_sum([r.v * (readings[i + 1].t - r.t)::DOUBLE FOR r, i IN readings])
            / nullif(readings[-1].t - readings[1].t, 0),
        readings[-1].v);
"""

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
    # The windows that end before this time must show. Later ones hold only the rows of fast clocks.
    closed: int
    text: str = ""
    sql: str = ""
    columns: dict[str, str] = field(default_factory=lambda: dict(COLUMNS))
    # Whether the rows are those of a table, so that a stream of them would log every version.
    has_versions: bool = False
    # The columns that tell apart the rows of a stream in which later rows correct earlier ones.
    corrected_by: list[str] = field(default_factory=list)

    @classmethod
    def generate(cls, random: Random, name: str, number: int, closed: int) -> "Pipeline":
        """Thirty numbers in a row take each head to each ending, with and without an aggregate before it."""
        pipeline = cls(random, name, closed)
        heads = [pipeline.stream, pipeline.union, pipeline.table_join, pipeline.stream_join, pipeline.table]
        heads[number % 5]()
        pipeline.transform()
        if number % 2:
            pipeline.rollup()
            pipeline.transform()
        endings: list[Callable[[], None]] = [pipeline.store, pipeline.aggregate, pipeline.windows]
        endings[1 if number % 3 == 0 and (pipeline.has_versions or number % 2) else number % 3]()
        pipeline.text = pipeline.text.replace("@", name)
        return pipeline

    def transform(self) -> None:
        common = [self.filter, self.filter, self.project, self.project]
        for _ in range(self.random.randrange(3)):
            self.random.choice([*common, self.divide, self.partition, self.child])()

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

    def table(self) -> None:
        """A time ahead of its arrival counts as its arrival, and `seq` is the order of arrival."""
        keep, order = self.random.choice([("last", "seq"), ("newest", f"(least(t, {self.closed}), seq)")])
        self.text = f"@ := one -> (store table by id, k keep = {keep} delete_when = x < -25)"
        self.sql = f"""FROM (FROM one QUALIFY row_number() OVER (PARTITION BY id, k ORDER BY {order} DESC) = 1)
            WHERE (x < -25) IS NOT TRUE"""
        self.has_versions = True
        self.read_it()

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
            WHERE l.t + r.t IS NOT NULL OR greatest(l.t, r.t) < {self.closed}"""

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
        if not self.has_versions and self.random.random() < 0.5:
            self.store()
        self.read_it()

    def read_it(self) -> None:
        """Ends the definition, and begins one that reads it."""
        parent = f"{self.name}_{len(self.text)}"
        self.text = f"{self.text.replace('@', parent)}\n@ := {parent}"

    def store(self) -> None:
        self.text += " -> (store stream)"

    def rollup(self) -> None:
        """An aggregate that further steps read."""
        self.has_versions = self.random.random() < 0.4
        options = self.random.choice(["", "store = false"])
        if self.has_versions:
            self.aggregate(options, is_final=False)
        else:
            self.aggregate(f"{self.cut_into_windows()} {options}", ("ws", "we"), is_final=False)
        if not options:
            self.read_it()

    def aggregate(self, options: str = "", bounds: tuple[str, ...] = (), is_final: bool = True) -> None:
        key_kinds = self.random.sample(list(FORMS), self.random.randrange(not is_final, 3))
        keys = {f"key{place}": (kind, *self.expression(kind, 1)) for place, kind in enumerate(key_kinds)}
        measures = {"total": ("int64", "count(*)", "count(*)")}
        for function in self.random.sample([name for name in FUNCTIONS if is_final or name not in INEXACT], 6):
            template, kinds = FUNCTIONS[function]
            kind = self.random.choice(kinds or list(FORMS))
            text, sql = self.expression(kind, 1)
            result = "int64" if "count" in function else "double" if function in [*INEXACT, "increase"] else kind
            measures[f"the_{function}"] = result, f"{function}({text})", f"{template.format(sql)}::{SQL_TYPES[result]}"

        def listed(items: dict[str, tuple[str, str, str]]) -> str:
            return ", ".join(f"{text} as {name}" for name, (_, text, _) in items.items())

        self.text += f" -> (aggregate {listed(measures)}{f' by {listed(keys)}' if keys else ''} {options})"
        named = keys | measures
        selected = ", ".join([*bounds, *(f"{sql} AS out_{name}" for name, (*_, sql) in named.items())])
        groups = ", ".join([*bounds, *(f"out_{name}" for name in keys)]) or "()"
        grouped = f"SELECT max(t) AS out_t, {selected} FROM ({self.sql}) GROUP BY {groups} HAVING count(*) > 0"
        kept_bounds = bounds if is_final else ()
        renamed = ", ".join([*kept_bounds, *(f"out_{name} AS {name}" for name in ["t", *named])])
        self.sql = f"SELECT {renamed} FROM ({grouped})"
        self.columns = dict.fromkeys(kept_bounds, "") | {name: kind for name, (kind, _, _) in named.items()}

    def cut_into_windows(self) -> str:
        """Returns the options that make the same windows."""
        size, hop = self.random.choice([(5_000, 5_000), (6_000, 2_000), (2_500, 1_000), (700, 700)])
        self.sql = f"""SELECT *, we - {size} AS ws
            FROM (SELECT *, unnest(range(t - t % {hop} + {hop}, t + {size} + 1, {hop})) AS we FROM ({self.sql}))
            WHERE we < {self.closed}"""
        return f"size = {size}ms hop = {hop}ms lateness = {self.random.choice([0, 3])}s window_cols = true"

    def windows(self) -> None:
        options = self.cut_into_windows()
        if self.random.random() < 0.5:
            self.aggregate(options, ("ws", "we"))
        else:
            self.aggregate(f"{options} store = false", ("ws", "we"))
            self.store()
            self.corrected_by = [name for name in self.columns if name.startswith(("w", "key"))]
