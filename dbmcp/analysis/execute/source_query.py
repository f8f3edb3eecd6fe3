"""Builds the query that selects the rows which a write inserts, updates or deletes."""

from sqlglot import exp


def build_source_query(tree: exp.Expr) -> exp.Query | None:
    """Return the SELECT of an INSERT, `SELECT * FROM t WHERE c` for an UPDATE or DELETE, or else None."""
    clauses = {name: clause.copy() for name in ("with_", "where", "order", "limit") if (clause := tree.args.get(name))}
    if isinstance(tree, exp.Insert) and isinstance(tree.expression, exp.Query):
        query = tree.expression.unnest().copy()
        if "with_" in clauses and not query.args.get("with_"):
            query.set("with_", clauses["with_"])
        return query if isinstance(query, exp.Query) else None
    if not isinstance(tree, exp.Update | exp.Delete):
        return None
    items = [tree.args["from_"].this] if tree.args.get("from_") else list(tree.args.get("using") or ())
    # MySQL names the target again: `DELETE FROM t USING t JOIN u`.
    if not any(table.alias_or_name == tree.this.alias_or_name for item in items for table in item.find_all(exp.Table)):
        items.insert(0, tree.this)
    joins = [exp.Join(this=item.copy()) for item in items[1:]]
    return exp.Select(expressions=[exp.Star()], from_=exp.From(this=items[0].copy()), joins=joins, **clauses)
