"""The page's routes, and the checks that a request must pass."""

import logging
import secrets
from collections.abc import Callable
from pathlib import Path

from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from midface.errors import InputError, JobError
from midface.labeling.page.controller import JsonObject, PageController
from midface.labeling.page.messages import (
    FaceMessage,
    InsightsQuery,
    LabelChanges,
    Message,
    TabMessage,
)

_logger = logging.getLogger(__name__)

_STATIC_DIRECTORY = Path(__file__).parent / "static"
_MAX_BODY_BYTES = 2**20


def create_app(
    controller: PageController, token: str, stop_server: Callable[[], None]
) -> Starlette:
    """Return the ASGI application of the page.

    The token is a query parameter and never a cookie, because a browser sends a host's cookies to
    all of its ports. Only the static files, which hold no data, are served without it.

    Args:
        controller: Handles the API's requests, in worker threads.
        token: The secret that a request must have.
        stop_server: Called when the user finishes.
    """

    def check_token(request: Request) -> None:
        actual_token = request.query_params.get("token", "")
        if not secrets.compare_digest(actual_token.encode(), token.encode()):
            raise HTTPException(
                403,
                "The token is missing or outdated. Open the link that `midface label` printed "
                "when it last started.",
            )

    def create_route[M: Message](
        name: str, message_type: type[M], handle_message: Callable[[M], JsonObject]
    ) -> Route:
        async def handle_request(request: Request) -> Response:
            check_token(request)
            try:
                message = message_type.model_validate_json(await request.body())
                return JSONResponse(await run_in_threadpool(handle_message, message))
            except (ValidationError, InputError) as error:
                raise HTTPException(400, str(error)) from None
            except (JobError, OSError) as error:
                _logger.debug("The request for %s failed.", name, exc_info=True)
                raise HTTPException(500, str(error)) from None

        return Route(f"/api/{name}", handle_request, methods=["POST"])

    async def send_page(request: Request) -> Response:
        check_token(request)
        return FileResponse(_STATIC_DIRECTORY / "index.html")

    def finish_session(_: Message) -> JsonObject:
        stop_server()
        return {}

    return Starlette(
        routes=[
            Route("/", send_page),
            Mount("/static", StaticFiles(directory=_STATIC_DIRECTORY)),
            create_route("session", Message, controller.describe_session),
            create_route("batch", TabMessage, controller.assign_batch),
            create_route("labels", LabelChanges, controller.change_labels),
            create_route("status", TabMessage, controller.get_status),
            create_route("release", TabMessage, controller.release_tab),
            create_route("insights", InsightsQuery, controller.compute_insights),
            create_route("full-image", FaceMessage, controller.read_full_image),
            create_route("finish", Message, finish_session),
        ],
        # Any port is allowed, since an SSH tunnel may change it.
        middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])],
        max_body_size=_MAX_BODY_BYTES,
    )
