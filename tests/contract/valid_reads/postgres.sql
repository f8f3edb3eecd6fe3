WITH RECURSIVE r(a, b) AS (SELECT 1, 2 UNION ALL SELECT a + 1, b FROM r WHERE a < 3) SEARCH BREADTH FIRST BY a, b SET o SELECT a FROM r
WITH RECURSIVE r(a, b) AS (SELECT 1, 2 UNION ALL SELECT a + 1, b FROM r WHERE a < 3) SEARCH DEPTH FIRST BY a, b SET o CYCLE a, b SET c USING p SELECT a FROM r
WITH RECURSIVE r(a) AS (SELECT 1 UNION ALL SELECT a FROM r) CYCLE a SET c TO 'Y' DEFAULT 'N' USING p, q AS (SELECT 1) SELECT a FROM r, q
WITH q AS NOT MATERIALIZED (TABLE t) SELECT id FROM q
SELECT substring(s SIMILAR '#"a#"%' ESCAPE '#') FROM t
SELECT substring(s FROM '#"a#"%' FOR '#'), substring(s FOR 1), substring(s FOR 1 FROM 2) FROM t
SELECT trim(both from s, 'b') FROM t
SELECT trim(leading from s), trim(from s), trim(trailing s), trim(s, 'a') FROM t
SELECT interval(2) '1.234 seconds'
SELECT interval '1' day to second(2), '1'::interval(2), '1'::interval year to month, interval '1' second(1)
SELECT collation for (s) FROM t
SELECT s COLLATE pg_catalog."C" FROM t
SELECT id FROM ONLY (t)
SELECT a.id FROM ONLY (t) a JOIN ONLY (public.u) AS b ON true
SELECT id FROM t *
SELECT a.id FROM t * a, u * AS b
TABLE ONLY t
TABLE ONLY (t)
TABLE t * ORDER BY 1
SELECT j.id FROM t JOIN u USING (id) AS j
SELECT j.id FROM (t JOIN u USING (id) AS j) LEFT JOIN t x USING (id) AS k WHERE true
SELECT j.a FROM (t JOIN u USING (id)) AS j (a)
SELECT * FROM t JOIN u JOIN t x ON x.id = u.id ON t.id = u.id
SELECT * FROM t CROSS JOIN (u NATURAL FULL JOIN t x)
SELECT * FROM ROWS FROM (generate_series(1, 2), json_to_recordset('[]') AS (a int)) WITH ORDINALITY AS r (a, b, c)
SELECT * FROM t, LATERAL ROWS FROM (generate_series(1, id)) r
SELECT * FROM json_to_record('{"a": 1}') AS (a int)
SELECT * FROM json_to_record('{"a": "b"}') x (a text COLLATE "C", b double precision[], c time(2) with time zone)
SELECT * FROM unnest(ARRAY[1], ARRAY[2]) WITH ORDINALITY
SELECT * FROM t, LATERAL generate_series(1, id) WITH ORDINALITY g (a, b)
SELECT * FROM coalesce(1, 2), CAST(1 AS int) c, extract(year FROM date '2020-01-01') e
SELECT * FROM current_date, current_user c, current_schema()
SELECT * FROM t TABLESAMPLE BERNOULLI (50 + 50) REPEATABLE (1 + 1)
SELECT * FROM t a TABLESAMPLE pg_catalog.system (100)
SELECT FROM t
SELECT ALL id FROM t
SELECT DISTINCT ON (id, s) id FROM t ORDER BY id USING <, s USING OPERATOR(pg_catalog.>) NULLS FIRST
SELECT id FROM t ORDER BY s USING ~<~
SELECT id FROM t GROUP BY DISTINCT ROLLUP (id), CUBE (id, s), GROUPING SETS ((), (id), GROUPING SETS (s))
SELECT id FROM t GROUP BY ALL id, ()
SELECT id FROM t OFFSET 0 ROWS FETCH NEXT ROW ONLY
SELECT id FROM t ORDER BY id FETCH FIRST (1 + 1) ROWS WITH TIES OFFSET 0
SELECT id FROM t FETCH FIRST +1 ROW ONLY
SELECT id FROM t OFFSET 1 - 1 LIMIT NULL
SELECT id FROM t LIMIT (SELECT count(*) FROM u)
SELECT id FROM t FOR READ ONLY
(SELECT id FROM t) UNION DISTINCT ((SELECT id FROM u) INTERSECT ALL VALUES (1)) ORDER BY 1
VALUES (1), (2) ORDER BY 1 DESC LIMIT 1
WITH q AS (SELECT 1) VALUES (1)
WITH q AS (SELECT 1) (SELECT * FROM q) UNION TABLE q
SELECT 1 IN (VALUES (1)), 1 = ANY (VALUES (1)), EXISTS (VALUES (1)), ARRAY(VALUES (1)), (VALUES (1))
SELECT sum(id) OVER (w ROWS BETWEEN 1 PRECEDING AND CURRENT ROW EXCLUDE NO OTHERS) FROM t WINDOW w AS (ORDER BY id), v AS (w GROUPS 1 PRECEDING EXCLUDE TIES)
SELECT sum(id) OVER w FROM t WINDOW w AS (PARTITION BY collation for (s) ORDER BY id USING >)
SELECT rank(1) WITHIN GROUP (ORDER BY id) FILTER (WHERE true), count(ALL id), array_agg(DISTINCT id ORDER BY id USING >) FROM t
SELECT s IS NFC NORMALIZED, s IS NOT NORMALIZED, normalize(s, NFKD) FROM t
SELECT s IS JSON SCALAR, s IS NOT JSON OBJECT WITH UNIQUE KEYS, (id = 1) IS NOT UNKNOWN, id ISNULL, id NOTNULL FROM t
SELECT id FROM t WHERE s IS NORMALIZED AND id IS NOT DISTINCT FROM (SELECT min(id) FROM u)
SELECT @ -1, |/ 4, ||/ 8, ~ 1, 2 ^ 2, 1 # 2, @-@ lseg '[(0,0),(1,1)]', @@ box '(1,1),(0,0)', # path '((0,0),(1,1))'
SELECT point '(0,0)' <-> point '(1,1)', point '(0,0)' ?- point '(1,0)', ?| lseg '[(0,0),(0,1)]', box '(1,1),(0,0)' ~= box '(1,1),(0,0)'
SELECT !! 'a'::tsquery, 'a'::tsquery <-> 'b', tsvector 'a' @@ tsquery 'a', s ^@ 'a' FROM t
SELECT 1 OPERATOR(pg_catalog.+) 1, OPERATOR(pg_catalog.-) 1, 1 OPERATOR(pg_catalog.=) ANY (ARRAY[1])
SELECT s NOT SIMILAR TO 'a' ESCAPE '', s ~~* ANY (ARRAY['a']), s !~ ALL ('{b}'), s NOT ILIKE SOME ('{a}') FROM t
SELECT (date '2020-01-01', date '2020-02-01') OVERLAPS (date '2020-01-05', interval '1 day')
SELECT pg_catalog.int4 '1', bit(2) '10', varchar(2) 'a', double precision '1', timestamp(0) with time zone '2020-01-01', macaddr '08:00:2b:01:02:03', "char" 'a'
SELECT s::national character varying(2), s::char varying, '1'::bit varying(2), '{1}'::int ARRAY[1], '{1}'::int ARRAY, '{1}'::int[1][], 1::numeric(2, -1) FROM t
SELECT CAST(s AS pg_catalog.varchar(2)), CAST('1:00' AS time(1) without time zone), treat(1 AS int), nchar 'a' FROM t
SELECT (ARRAY[1, 2])[:], (ARRAY[1, 2])[1:], (ARRAY[[1]])[1][:1], ARRAY[]::int[], (t).*, (ROW(1, 2)).f1, ROW() IS NULL, public.t.* FROM t
SELECT overlay(s PLACING 'x' FROM 1 FOR 1), position('a' IN s), extract('year' FROM date '2020-01-01'), current_timestamp(0) IS NULL, localtime(0) IS NULL FROM t
SELECT concat_ws(',', VARIADIC ARRAY['a']), make_interval(days => 1, hours := 2), jsonb_extract_path('{}', VARIADIC path_elems => ARRAY['a'])
SELECT now() AT LOCAL IS NULL, now() AT TIME ZONE interval '1:00' hour to minute IS NULL
SELECT U&'d!0061' UESCAPE '!', B'1', X'f', 1_000, 0x1F, 0o7, 0b1, .5e1, 5.
SELECT xmlelement(name a, xmlattributes(1 AS b), 'c'), xmlforest(id AS a, s), xmlpi(name php, 'a'), xmlconcat('<a/>', '<b/>') FROM t
SELECT xmlserialize(content '<a/>'::xml AS text), xmlparse(document '<a/>' PRESERVE WHITESPACE), '<a/>'::xml IS DOCUMENT
SELECT xmlroot('<a/>', version '1.0', standalone yes), xmlexists('//a' PASSING BY REF '<a/>' BY REF)
SELECT x.* FROM t, xmltable(xmlnamespaces('uri' AS n), '/a' PASSING BY VALUE '<a/>' COLUMNS n FOR ORDINALITY, b text PATH 'b' DEFAULT 'c' NOT NULL) x
SELECT json_object('a' VALUE 1, 'b': s FORMAT JSON ABSENT ON NULL WITH UNIQUE KEYS RETURNING jsonb) FROM (SELECT '1' s) q
SELECT json_array(SELECT id FROM t)
SELECT json_array(SELECT id FROM t RETURNING jsonb), json_array(RETURNING jsonb)
SELECT json_arrayagg(id ORDER BY id NULL ON NULL RETURNING jsonb), json_objectagg(s VALUE id WITHOUT UNIQUE) FROM t
SELECT json('1' FORMAT JSON WITH UNIQUE KEYS), json_scalar(1), json_serialize('1' RETURNING bytea FORMAT JSON ENCODING UTF8)
SELECT json_exists('{}', '$.a ? (@ > $x)' PASSING id AS x FALSE ON ERROR), json_value('{}', '$.a' RETURNING int DEFAULT id + 1 ON EMPTY) FROM t
SELECT json_query('{}', '$.a' RETURNING text OMIT QUOTES ON SCALAR STRING EMPTY ARRAY ON EMPTY EMPTY OBJECT ON ERROR)
SELECT j.* FROM t, json_table('[1]', '$[*]' AS p PASSING (SELECT min(id) FROM u) AS x COLUMNS (a int PATH '$', b text FORMAT JSON PATH '$' WITH WRAPPER, NESTED '$.c' AS n COLUMNS (c bool EXISTS)) ERROR ON ERROR) j
SELECT interval / 60 AS minutes, interval + 1, interval * 2, interval IS NULL FROM (SELECT 120 AS interval) q
SELECT id AS from, id AS select, t.s AS table, id AS into, id AS for FROM t
SELECT q.from, q.table, q.select, q.case FROM (SELECT 1 AS from, 2 AS table, 3 AS select, 4 AS case) q
SELECT x.id FROM t x JOIN u ON collation for (x.s) IS NOT NULL LEFT JOIN t y ON y.s IS NORMALIZED, u z ORDER BY @ x.id DESC
SELECT id FROM t GROUP BY id, @ id HAVING @ id > 0
SELECT CASE WHEN s IS NORMALIZED THEN (SELECT @ id FROM ONLY (u) LIMIT 1) END AS c FROM t
SELECT system_user IS NULL, current_role IS NULL, user IS NULL
