"""What all answers share: their headers, and the form of an error."""

import logging
from http import HTTPStatus

import msgspec
from aiohttp import hdrs, web
from aiohttp.typedefs import Handler
from aiokafka.errors import KafkaError

from meterstream.jobs.dashboard.store import NotReadyError
from meterstream.metering.errors import BadInputError, UnavailableError

logger = logging.getLogger(__name__)

HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

_KEPT_HEADERS = (hdrs.ALLOW, hdrs.WWW_AUTHENTICATE)
_RETRY = {"Retry-After": "2"}


def json_response(body: object, status: int = 200) -> web.Response:
    content = msgspec.json.encode(body)
    return web.Response(
        body=content, status=status, content_type="application/json", headers=HEADERS
    )


@web.middleware
async def errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPError as error:
        message = error.text or error.reason
        if error is request.match_info.http_exception:
            message = f"There is no {request.method} for this path. /openapi.json lists the routes."
        kept = {str(name): error.headers[name] for name in _KEPT_HEADERS if name in error.headers}
        return _error(error.status, message.strip(), kept)
    except BadInputError as error:
        return _error(400, str(error), {})
    except NotReadyError as error:
        return _error(503, str(error), _RETRY)
    except (KafkaError, UnavailableError, TimeoutError) as error:
        return _error(503, f"Kafka is not answering: {error}", _RETRY)
    except Exception:
        logger.exception("Could not answer a request for %s", request.match_info.route.resource)
        return _error(500, "The server has failed. Its log says why.", {})


def _error(status: int, message: str, headers: dict[str, str]) -> web.Response:
    code = "unavailable" if status == 503 else HTTPStatus(status).name.lower()
    response = json_response({"error": {"code": code, "message": message}}, status)
    response.headers.update(headers)
    return response
