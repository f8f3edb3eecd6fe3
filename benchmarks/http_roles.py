"""Compare HTTP throughput with roles and OAuth against a single token. The servers take turns, in several rounds.

python benchmarks/http_roles.py [--engine postgres] [--clients 200] [--calls 10] [--rounds 5] [--baseline CHECKOUT]
"""

import argparse
import asyncio
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from http_clients import create_table, measure_load
from support import open_temporary_database
from support.authorization_server import AuthorizationServer
from support.http_server import MODERN_PROTOCOL_VERSION, HttpServer, build_auth_headers

AUDIENCE = "https://mcp.example.com/mcp"
ROLE_NAMES = ("first", "second", "third")


def write_roles_config(path, database_url, issuer):
    lines = [f'oauth_issuer = "{issuer.issuer}"', f'oauth_audience = "{AUDIENCE}"']
    lines += ["[databases.default]", f"url = '{database_url}'"]
    for name in ROLE_NAMES:
        lines += [f"[roles.{name}]", f'token = "{name}-token"', f'claims = {{ groups = "{name}" }}', "max_rows = 50"]
    path.write_text("\n".join(lines))


def start_scenarios(stack, db, options):
    """Start the servers. Return each scenario's server and client headers by its name, with the reference first."""
    issuer = stack.enter_context(AuthorizationServer())
    config_path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "dbmcp.toml")
    write_roles_config(config_path, db.url, issuer)
    single_token_env = {"DBMCP_TOKEN": "single-token"}
    single_token_headers = [build_auth_headers("single-token")] * options.clients
    scenarios = {}
    if options.baseline:
        env = single_token_env | {"PYTHONPATH": str(options.baseline.resolve())}
        scenarios["one token, baseline"] = stack.enter_context(HttpServer(db.url, env=env)), single_token_headers
    scenarios["one token"] = stack.enter_context(HttpServer(db.url, env=single_token_env)), single_token_headers
    roles_server = stack.enter_context(HttpServer("--config", config_path))
    client_roles = [ROLE_NAMES[index % len(ROLE_NAMES)] for index in range(options.clients)]
    scenarios["role tokens"] = roles_server, [build_auth_headers(f"{name}-token") for name in client_roles]
    tokens = [issuer.create_token(AUDIENCE, sub=f"user-{i}", groups=[name]) for i, name in enumerate(client_roles)]
    scenarios["OAuth, one user a client"] = roles_server, list(map(build_auth_headers, tokens))
    return scenarios


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--engine", default="postgres")
    parser.add_argument("--clients", type=int, default=200)
    parser.add_argument("--calls", type=int, default=10, help="for each client in each round")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--baseline", type=Path, help="a checkout of another commit, to use as the reference")
    options = parser.parse_args()
    with open_temporary_database(options.engine) as db, ExitStack() as stack:
        create_table(db)
        scenarios = start_scenarios(stack, db, options)
        results = {name: [] for name in scenarios}
        for _ in range(options.rounds):
            for name, (server, headers) in scenarios.items():
                results[name].append(asyncio.run(measure_load(server, MODERN_PROTOCOL_VERSION, headers, options.calls)))
    print("| scenario | calls/s | ratio | first round's ratio | server CPU ms/call | CPU ratio |\n" + "|---" * 6 + "|")
    reference_rounds = next(iter(results.values()))
    for name, rounds in results.items():
        pairs = list(zip(rounds, reference_rounds, strict=True))
        ratios = [result.calls_per_second / reference.calls_per_second for result, reference in pairs]
        cpu_ratio = median(result.cpu_ms_per_call / reference.cpu_ms_per_call for result, reference in pairs)
        rate = median(result.calls_per_second for result in rounds)
        cpu_ms = median(result.cpu_ms_per_call for result in rounds)
        print(f"| {name} | {rate:.0f} | {median(ratios):.2f} | {ratios[0]:.2f} | {cpu_ms:.2f} | {cpu_ratio:.2f} |")


if __name__ == "__main__":
    main()
