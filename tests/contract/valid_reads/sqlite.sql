SELECT t.id FROM t, u ON t.id = u.id
SELECT id FROM t, u USING (id), (SELECT 1 AS z) q ON z = 1
SELECT t.id FROM t CROSS JOIN u ON t.id = u.id NATURAL LEFT OUTER JOIN (SELECT 1 AS z)
SELECT t.id FROM t LEFT NATURAL JOIN u OUTER LEFT JOIN t x ON 1
SELECT t.id FROM (t, u) JOIN (t) x ON 1
SELECT CAST(id AS UNSIGNED BIG INT), CAST(s AS VARYING CHARACTER(255)), CAST(s AS 'text'), CAST(s AS any thing(+1, -2)), CAST(s AS) FROM t
SELECT id FROM t WHERE id IN ids
SELECT id FROM t WHERE id NOT IN main.ids OR id IN 'ids' OR id IN () OR (1, 1) IN (VALUES (1, 1))
SELECT id NOT NULL, id ISNULL, id NOTNULL, id IS 1 + 0, id IS NOT s, id == 1, s NOT GLOB 'a*', s LIKE 'a' ESCAPE s = 1 FROM (SELECT 1 id, 'a' s)
SELECT id IS NOT DISTINCT FROM 1, s -> '$' ->> '$' IS NULL FROM (SELECT 1 id, '1' s)
SELECT like('a', s), glob('a', s), if(1, 2), count(), count(ALL id), max(DISTINCT id) FILTER (WHERE 1), group_concat(s, ',' ORDER BY id) FROM t
SELECT a.id FROM t AS a NOT INDEXED, main.u b INDEXED BY sqlite_autoindex_u_1
SELECT 't'.id, id 'a', s COLLATE 'nocase' AS 'b' FROM 't'
SELECT main.t.id, 1_000, 0x1F, 1., x'41' FROM main.t
SELECT sum(id) OVER (w GROUPS BETWEEN 1 PRECEDING AND 1 FOLLOWING EXCLUDE CURRENT ROW) FROM t WINDOW w AS (ORDER BY id NULLS LAST)
WITH q AS NOT MATERIALIZED (VALUES (1) UNION ALL VALUES (2)) VALUES ((SELECT count(*) FROM q))
SELECT ALL 1 WHERE 1 GROUP BY 1 HAVING 1 ORDER BY 1 LIMIT -1 OFFSET 0
SELECT id FROM t LIMIT 1 - 1, (SELECT count(*) FROM u)
SELECT j.key FROM t, main.json_each('[1]') j ON j.value = t.id
SELECT like, glob, match, regexp, left, cross, for, with, if, offset, window FROM (SELECT 1 like, 1 glob, 1 match, 1 regexp, 1 AS left, 1 AS cross, 1 for, 1 with, 1 if, 1 offset, 1 window) WHERE like = 1
SELECT like, glob, cross, for, with FROM (SELECT 1 AS like, 1 AS glob, 1 AS cross, 1 AS for, 1 AS with) WHERE like LIKE glob
SELECT id FROM t WHERE NOT NOT id BETWEEN 0 AND 1 = 1 COLLATE binary AND - - id << 1 > ~0 AND id = NOT 0
