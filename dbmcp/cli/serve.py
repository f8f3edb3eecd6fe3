"""`dbmcp serve`, and the commands that serve one engine."""

from dbmcp.cli.lifecycle import resume_garbage_collection, run_with_service
from dbmcp.config.model import Config
lazy from dbmcp.mcp_server.http.web_server import serve_http
lazy from dbmcp.mcp_server.stdio import serve_stdio
lazy from dbmcp.service.service import Service


def run_serve_command(config: Config) -> None:
    """Serve the databases in `config` on the configured transport, until stdin closes or a signal arrives."""
    run_with_service(config, _serve_on_configured_transport, signal_status=0)


async def _serve_on_configured_transport(service: Service) -> int:
    service.start_preload()  # first, so that it overlaps the import of the transport
    serve_transport = serve_stdio if service.settings.transport == "stdio" else serve_http
    resume_garbage_collection()
    await serve_transport(service)
    return 0
