import json

import pytest

import agentnb
from agentnb import AgentnbWarning, GraphError, RunFailed


def edges(graph):
    return {f"{edge.source}>{edge.target}" for edge in graph.edges}


def test_both_forms_of_variables(project):
    graph = project.load("""
        variables:
          city: New York
          day: 2025-03-10
          limit: {type: integer, default: 3}
          tier: {type: string, enum: [gold, basic]}
        tasks: [{name: t, type: formatter, template: "{{ city }} {{ day }} {{ limit + 1 }} {{ tier }}"}]
    """)
    assert graph.name == "w"
    assert graph.run({"tier": "gold"})["t"] == "New York 2025-03-10 4 gold"
    for inputs, message in [({}, "no default"), ({"tier": "tin"}, "does not fit")]:
        with pytest.raises(GraphError, match=message):
            graph.run(inputs)


def test_a_variable_from_the_projects_dimensions(project):
    project.write("semantics.yml", "dimensions: [{name: region, targets: [a.b], type: string, enum: [north]}]")
    graph = project.load("""
        variables: {where: "{{ dimensions.region }}"}
        tasks: [{name: t, type: formatter, template: "{{ where }}"}]
    """)
    assert graph.variables == {"where": {"type": "string", "enum": ["north"]}}


def test_a_later_or_unknown_name_prints_nothing_and_warns(project):
    with pytest.warns(AgentnbWarning, match="'second', 'nope'"):
        run = project.run("""
            tasks:
              - {name: first, type: formatter, template: "<{{ second }}{{ nope }}>"}
              - {name: second, type: formatter, template: "{{ first }}!"}
        """)
    assert run["second"] == "<>!"


def test_loops_nest_and_their_values_are_text(project):
    run = project.run("""
        tasks:
          - {name: stock, type: execute_sql, sql_query: from stock}
          - name: items
            type: loop_sequential
            values: stock.item
            concurrency: 2
            tasks:
              - name: sizes
                type: loop_sequential
                values: [1, true, null, "{{ x }}", {a: {b: 1}}]
                tasks:
                  - {name: line, type: formatter, template: "{{ value }} {{ sizes.value + '' }} {{ stock | length }}"}
              - {name: last, type: formatter, template: "{{ items.value }}: {{ sizes[0].line }}"}
    """)
    assert [each["value"] for each in run["items"][0]["sizes"]] == ["1", "true", "none", "{{ x }}", '{"a": {"b": 1}}']
    assert [each["last"] for each in run["items"]] == ["nail: nail 1 2", "O'Ring: O'Ring 1 2"]


@pytest.mark.parametrize(
    ("values", "message"), [("stock", "such as stock.item"), ("stock.item[0]", "'nail'"), ("stock.x", "undefined")]
)
def test_a_loop_needs_a_list(project, values, message):
    with pytest.raises(RunFailed, match=message):
        project.run(f"""
            tasks:
              - {{name: stock, type: execute_sql, sql_query: from stock}}
              - name: each
                type: loop_sequential
                values: {values}
                tasks: [{{name: t, type: formatter, template: x}}]
        """)


def test_the_earlier_of_two_names_wins_in_templates_but_not_in_results(project):
    run = project.run("""
        tasks:
          - {name: text, type: formatter, template: outer}
          - name: loop_
            type: loop_sequential
            values: [a]
            tasks:
              - {name: text, type: formatter, template: inner}
              - {name: seen, type: formatter, template: "{{ text }}"}
    """)
    assert run["loop_"] == [{"value": "a", "text": "inner", "seen": "outer"}]


def test_a_task_may_be_called_item(project):
    with pytest.warns(AgentnbWarning, match="'item_2'"):
        run = project.run("""
            tasks:
              - {name: item, type: execute_sql, sql_query: "select unnest([1, 2]) n"}
              - name: each
                type: loop_sequential
                values: "{{ item.n }}"
                tasks: [{name: t, type: formatter, template: "{{ value }} of {{ item.n }}"}]
        """)
    assert run["each"][1]["t"] == "2 of [1, 2]"


@pytest.mark.parametrize(
    ("n", "taken"), [(9, {"word": "huge"}), (3, {"word": "big", "more": "big!"}), (1, {"small": "small"})]
)
def test_the_first_true_branch_runs(project, n, taken):
    run = project.run(
        """
        variables: {n: {type: integer}}
        tasks:
          - name: size
            type: conditional
            conditions:
              - if: "{{ n > 5 }}"
                tasks: [{name: word, type: formatter, template: huge}]
              - if: n > 2
                tasks:
                  - {name: word, type: formatter, template: big}
                  - {name: more, type: formatter, template: "{{ word }}!"}
            else: [{name: small, type: formatter, template: small}]
          - {name: after, type: formatter, template: "{{ size.word }}{{ size.more }}{{ size.small }}"}
        """,
        {"n": n},
    )
    assert (run["size"], run["after"]) == (taken, "".join(taken.values()))


def test_a_child_sees_only_its_variables(project):
    project.write(
        "workflows/child.workflow.yml",
        """
        variables: {n: {type: integer}, xs: {type: array}, a: "", b: "", c: "", d: kept}
        tasks:
          - name: total
            type: formatter
            template: "{{ n + 1 }} {{ xs }} {{ a }}|{{ b }}|{{ c }}|{{ d }}|{{ secret }}"
        """,
    )
    with pytest.warns(AgentnbWarning, match="dropped|'secret'"):
        run = project.run("""
            variables: {secret: s}
            tasks:
              - name: each
                type: loop_sequential
                values: [4]
                tasks:
                  - name: child
                    type: workflow
                    src: workflows/child.workflow.yml
                    variables:
                      {n: each.value, xs: "{{ [1] }}", a: "lot {{ value }}", b: New York, c: 2025-03-10, secret: x}
        """)
    child = run["each"][0]["child"]
    assert (child["total"], child["n"]) == ("5 [1] lot 4|New York|2025-03-10|kept|", 4)


@pytest.mark.parametrize(
    ("query", "given", "result"),
    [
        ("select '{{ x }}'", "' or 1=1 --", "' or 1=1 --"),
        ("select {{ x }}", "1; drop table t", "1; drop table t"),
        ("select ({{ x }})", "select 1", "select 1"),
        ("select 1-{{ x }}", "-2", 3),
        ("select {{ x }} from stock", "qty", 40),
        ("select qty from {{ x }}", "stock.csv", 40),
        ("select {{ x | sqlquote }}", "qty", "qty"),
        ("select count(*) from stock where item in {{ x }}", ["O'Ring", "nail"], 2),
        ("""select count(*) from stock where item in ('{{ x | join("','") }}')""", ["O'Ring", "nail"], 2),
        ("/* oxy: it's {{ x }} */ select {{ x }};", "*/", "*/"),
    ],
)
def test_a_value_in_sql_stays_a_value(project, query, given, result):
    document = {"variables": {"x": ""}, "tasks": [{"name": "q", "type": "execute_sql", "sql_query": query}]}
    assert project.run(json.dumps(document), {"x": given})["q"].iloc[0, 0] == result


@pytest.mark.parametrize(
    "query", ["{{ draft }}", "with d as ({{ draft }}) from d", "from stock where item in ({{ draft }})"]
)
def test_an_earlier_task_may_write_the_query(project, server, query):
    server.replies("```sql\nselect item from stock where item = '{{ wanted }}'; -- done\n```")
    run = project.run(f"""
        tasks:
          - {{name: draft, type: agent, agent_ref: plain, prompt: Write it}}
          - {{name: q, type: execute_sql, sql_query: "{query}", variables: {{wanted: O'Ring}}}}
    """)
    assert run["q"].item.tolist() == ["O'Ring"]


def test_a_sql_file_with_a_templated_path_and_variables(project):
    project.write("data/q/north.sql", "select '{{ year }}' y, {{ a }} a, {{ b }} b, '{{ regions.value }}' r")
    run = project.run("""
        variables: {year: "2026"}
        tasks:
          - name: regions
            type: loop_sequential
            values: [north]
            tasks:
              - name: q
                type: execute_sql
                sql_file: q/{{ regions.value }}.sql
                variables: {year: "1999", a: 7, b: "'{{ value }}'"}
    """)
    assert run["regions"][0]["q"].iloc[0].tolist() == ["2026", 7, "north", "north"]


def test_only_tasks_that_cannot_affect_each_other_overlap(project):
    graph = project.load("""
        tasks:
          - {name: a, type: execute_sql, sql_query: select 1}
          - {name: b, type: agent, agent_ref: plain, prompt: Hello}
          - {name: write, type: execute_sql, database: kept, sql_query: create table t as select 5 n}
          - {name: c, type: execute_sql, database: kept, sql_query: from t}
          - {name: free, type: formatter, template: x}
          - {name: save, type: formatter, template: "n\\n6", export: {path: tables/new.csv, format: txt}}
          - {name: d, type: execute_sql, sql_query: from new}
    """)
    assert edges(graph) == {"a>write", "b>write", "write>c", "write>save", "c>save", "free>save", "save>d"}
    run = graph.run()
    assert (run["c"].n[0], run["d"].n[0]) == (5, 6)


@pytest.mark.parametrize(
    ("form", "text"),
    [
        ("csv", "s,n,ok,day\né,,true,2026-01-02\n"),
        ("json", '[\n  {\n    "s": "é",\n    "n": null,\n    "ok": true,\n    "day": "2026-01-02"\n  }\n]\n'),
        ("sql", "select 'é' s, null::int n, true ok, date '2026-01-02' as day"),
    ],
)
def test_a_querys_export(project, form, text):
    project.run(f"""
        variables: {{x: é}}
        tasks:
          - name: q
            type: execute_sql
            sql_query: select '{{{{ x }}}}' s, null::int n, true ok, date '2026-01-02' as day
            export: {{path: "out/{{{{ x }}}}.dat", format: {form}}}
    """)
    assert project.read("out/é.dat") == text


def test_exports_stay_inside_the_project(project, tmp_path):
    text = "variables: {x: ../..}\ntasks: [{name: t, type: formatter, template: x, export: {path: '%s', format: txt}}]"
    with pytest.raises(GraphError, match="outside the project"):
        project.run(text % "../t.txt")
    with pytest.raises(RunFailed, match="leads out of the project"):
        project.run(text % "out/{{ x }}/t.txt")
    assert not (tmp_path / "t.txt").exists()


def test_a_cache_file_is_the_whole_key(project, server):
    text = "tasks: [{name: t, type: agent, agent_ref: plain, prompt: %s, cache: {enabled: %s, path: c/t.json}}]"
    assert project.run(text % ("zero", "false"))["t"] == "echo: zero"
    assert not (project.root / "c").exists()
    assert [project.run(text % (prompt, "true"))["t"] for prompt in ("one", "two")] == ["echo: one"] * 2
    assert project.run(text % ("two", "true"), cache=False)["t"] == "echo: two"
    project.write("c/t.json", "{damaged")
    assert project.run(text % ("three", "true"))["t"] == "echo: three"


def test_cached_sql_can_be_edited_and_a_table_keeps_its_types(project):
    text = """
        tasks:
          - {name: draft, type: formatter, template: select 1 n, cache: {enabled: true, path: c/draft.sql}}
          - {name: q, type: execute_sql, sql_query: "{{ draft }}"}
          - {name: kept, type: execute_sql, sql_query: from stock, cache: {enabled: true, path: c/kept.json}}
    """
    first = project.run(text)
    project.write("c/draft.sql", "select 2 n")
    project.write("tables/stock.csv", "item,qty\n")
    second = project.run(text)
    assert second["q"].n[0] == 2
    assert second["kept"].equals(first["kept"])


def test_older_and_documented_spellings(project):
    project.write("config.yml", project.read("config.yml").replace("databases:", "warehouses:"))
    project.write("data/one.sql", "select 1 n")
    project.write(
        "workflows/plain.yml",
        """
        steps:
          - {name: a, type: execute_sql, warehouse: local, sql_file: one.sql}
          - {name: b, type: agent, agent_ref: plain, prompt: "{{ a.n }}", retry: 3}
          - {name: c, type: agent, agent_ref: helper, prompt: "{{ b }}"}
        """,
    )
    assert agentnb.load(project.root / "workflows/plain.yml").run()["c"] == "echo: echo: [1]"


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("type: formater", r"line 3, tasks\[0\].type: .* Did you mean 'formatter'"),
        ("type: formatter\n    templat: x", r"line 2, tasks\[0\]: 'template' is required. Is 'templat'"),
        ("type: formatter\n    template: '{{ a b }}'", r"line 4, tasks\[0\].template: line 1 of the template"),
        ("type: execute_sql\n    database: locl\n    sql_query: x", "line 4.*Did you mean 'local'"),
        ("type: execute_sql", "line 2.*either sql_query or sql_file"),
        ("type: agent\n    prompt: x\n    agent_ref: agents/plane.agent.yml", "line 5.*'agents/plain.agent.yml'"),
        ("type: agent\n    prompt: x\n    agent_ref: broken", "agents/broken.agent.yml, line 1, model: 'large' is not"),
        ("type: workflow\n    src: workflows/w.workflow.yml", "line 4.*includes itself"),
        (
            "type: loop_sequential\n    values: [a]\n    tasks:\n      - name: x",
            r"line 6, tasks\[0\].tasks\[0\]: 'type'",
        ),
        ("type: loop_sequential\n    values: '{{ rows.a }}'", "line 4.*nothing before it defines 'rows'"),
        ("type: formatter\n    template: x\n    export: {path: a, format: pdf}", "line 5.*no format 'pdf'"),
    ],
)
def test_a_wrong_file_gives_its_name_the_line_and_the_cause(project, task, message):
    project.write("agents/broken.agent.yml", "model: large\nsystem_instructions: x")
    with pytest.raises(GraphError, match=rf"w\.workflow\.yml: .*{message}"):
        project.load(f"tasks:\n  - name: t\n    {task}")


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("type: semantic_query, topic: sales", r"'t' needs Oxy's semantic layer \(semantic_query\)"),
        ("type: execute_sql, database: cloud, sql_query: select 1", "No driver for 'bigquery'"),
        ("type: execute_sql, sql_file: nope.sql", "no file 'nope.sql'"),
    ],
)
def test_what_cannot_run_is_refused_before_anything_is_spent(project, server, task, message):
    graph = project.load(f"tasks: [{{name: a, type: agent, agent_ref: plain, prompt: x}}, {{name: t, {task}}}]")
    with pytest.raises(GraphError, match=message):
        graph.run()
    assert not server.requests


def test_a_wrong_default_is_blamed_on_the_config(project):
    project.write("config.yml", project.read("config.yml").replace("{database: local}", "{database: locl}"))
    with pytest.raises(GraphError, match=r"config\.yml, line 1, defaults\.database: .*Did you mean 'local'"):
        project.load("tasks: [{name: t, type: execute_sql, sql_query: select 1}]")


def test_an_untrusted_file_lists_what_it_wants_at_any_depth(project):
    graph = project.load(
        """
        tasks:
          - name: each
            type: loop_sequential
            values: [a]
            tasks:
              - {name: q, type: execute_sql, database: kept, sql_query: drop table t}
              - {name: f, type: formatter, template: x, export: {path: f.txt, format: txt}}
        """,
        trust=False,
    )
    with pytest.raises(GraphError, match=r"(?s)'each.q' runs SQL other than SELECT.*'each.f' writes to 'f.txt'"):
        graph.run()


def test_an_untrusted_draft_can_only_read(project):
    text = """
        tasks:
          - {name: draft, type: formatter, template: "copy (select 1) to 'x.csv'"}
          - {name: q, type: execute_sql, sql_query: "{{ draft }}"}
    """
    with pytest.raises(RunFailed, match="Only SELECT"):
        project.load(text, trust=False).run()


def test_a_number_as_a_loops_values_is_refused_when_loading(project):
    loop = "tasks: [{name: l, type: loop_sequential, values: %s, tasks: [{name: f, type: formatter, template: x}]}]"
    with pytest.raises(agentnb.GraphError, match=r"line 1, tasks\[0\].values: .*write range\(3\)"):
        project.load(loop % 3)
    assert len(project.run(loop % "range(3)")["l"]) == 3
