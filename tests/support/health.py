"""Call the health tool and parse its reply."""

import re
import time

import anyio

from support.client import serve

LARGE_ROW_COUNT = 15_000  # well above the checks' size threshold, even by InnoDB's estimates
NOTHING_TO_EXAMINE = re.compile(r"there is no |no (foreign key|column|table) |none is recorded")


class HealthReport:
    """The reply of the health tool, split into findings, skipped checks and passed checks."""

    def __init__(self, text):
        self.text = text
        self.findings = {}  # the text of each section, by topic
        self.skip_reasons = {}
        self.not_applicable_reasons = {}  # the reason, for each check that had nothing to examine
        self.passed_topics = []
        for section in re.split(r"\n(?![- ])", text)[1:]:
            heading, _, rest = section.partition(": ")
            if heading == "fine":
                self.passed_topics = rest.split(", ")
            elif heading.endswith(" checked"):
                topics, _, reason = rest.partition(" (")
                reasons = self.not_applicable_reasons if NOTHING_TO_EXAMINE.match(reason) else self.skip_reasons
                reasons.update(dict.fromkeys(topics.split(", "), reason))
            elif finding := re.match(r"(?:HIGH|MEDIUM|LOW) ([^:(]*[^:( ])", section):
                self.findings[finding[1]] = section

    def __repr__(self):
        return self.text

    def list_fixes(self, topic):
        """Return the SQL statements that the finding on `topic` suggests."""
        lines = re.findall(r"^  (.*);$", self.findings[topic], re.MULTILINE)
        return [statement for line in lines for statement in line.split("; ")]


async def get_health_report(database, **settings):
    async with serve(database, **settings) as agent:
        return HealthReport(await agent.call("health"))


async def wait_for_health_report(database, predicate, **settings):
    """Return the first report that satisfies `predicate`. A server updates its statistics asynchronously."""
    deadline = time.monotonic() + 15
    while not predicate(report := await get_health_report(database, **settings)):
        assert time.monotonic() < deadline, report
        await anyio.sleep(0.15)
    return report


async def wait_for_finding(database, topic, **settings):
    return await wait_for_health_report(database, lambda report: topic in report.findings, **settings)


async def find_and_fix(db, topic):
    """Wait for a finding on `topic`, run its fixes, wait until it clears, and return the finding's text."""
    report = await wait_for_finding(db, topic)
    assert report.list_fixes(topic), report
    db.run(*report.list_fixes(topic))
    await wait_for_health_report(
        db, lambda after: topic in after.passed_topics or topic in after.not_applicable_reasons
    )
    return report.findings[topic]


def create_large_table(db, table, columns="id int PRIMARY KEY, a int, b int", options=""):
    """Create `table` with three integer columns and LARGE_ROW_COUNT rows."""
    db.run(
        f"CREATE TABLE {table} ({columns}) {options}",
        f"INSERT INTO {table} SELECT n, n, n FROM {db.build_series_sql(LARGE_ROW_COUNT)}",
    )
