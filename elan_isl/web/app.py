"""The routes of the review page, and the checks that keep other sites and other users away from them."""

import mimetypes
import re
import secrets
from collections.abc import Callable
from typing import Any, TypeVar

from flask import Blueprint, Flask, Response, abort, jsonify, render_template, request
from werkzeug.exceptions import HTTPException

from elan_isl.commands.review_session import MAX_GLOSS_LENGTH, GlossChoice, ReviewSession
from elan_isl.commands.review_views import Json, ReviewViews
from elan_isl.errors import PARAMETER_NAME_PATTERN, ElanIslError

MAX_REQUEST_BYTES = 1_000_000
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",  # The clips show faces, which must not reach the browser's disk cache.
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
# The Windows registry may give these suffixes a type with which browsers refuse them.
STATIC_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
REFUSAL_MESSAGE = "This is not the address of the review.\n  Open the whole address that elan-isl review printed.\n"

Value = TypeVar("Value")


def create_app(session: ReviewSession, host: str, token: str, finish: Callable[[], None]) -> Flask:
    """Return the application that shows `session`.

    Args:
        session: The review.
        host: The only accepted value of the Host header, with its port.
        token: The secret first component of every path.
        finish: Called when the user ends the review on the page.
    """
    for suffix, media_type in STATIC_TYPES.items():
        mimetypes.add_type(media_type, suffix)
    app = Flask(__name__, static_url_path=f"/{token}/static")
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES
    views = ReviewViews(session)
    for blueprint in (_create_sign_routes(session, views), _create_grid_routes(views), _create_clip_routes(views)):
        app.register_blueprint(blueprint, url_prefix=f"/{token}")

    @app.before_request
    def check_request() -> Response | None:
        has_token = secrets.compare_digest(request.path.split("/")[1].encode(), token.encode())
        is_own_origin = request.headers.get("Origin", f"http://{host}") == f"http://{host}"
        # A link may open the page, but no other site may load a part of it.
        is_own_site = request.headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin")
        is_allowed_site = is_own_site or request.endpoint == "show_page"
        if has_token and request.headers.get("Host") == host and is_own_origin and is_allowed_site:
            return None
        return Response(REFUSAL_MESSAGE, 403, mimetype="text/plain")

    @app.after_request
    def add_security_headers(response: Response) -> Response:
        response.headers.update(SECURITY_HEADERS)
        return response

    @app.errorhandler(ElanIslError)
    def report_error(error: ElanIslError) -> tuple[Response, int]:
        return jsonify(error=str(error)), 409

    @app.errorhandler(HTTPException)
    def report_http_error(error: HTTPException) -> tuple[Response, int]:
        return jsonify(error=f"The request failed: {error.name}.\n  Reload the page."), error.code or 500

    @app.get(f"/{token}/")
    def show_page() -> bytes:
        state = {"sign": views.describe_next_sign(-1), "status": views.describe_status()}
        warnings = [PARAMETER_NAME_PATTERN.sub(_format_flag, warning) for warning in views.list_warnings()]
        page = render_template("review.html", state=state, warnings=warnings, max_length=MAX_GLOSS_LENGTH)
        return page.encode(errors="replace")  # A file name in a warning may not be UTF-8.

    @app.get(f"/{token}/status")
    def get_status() -> Json:
        return {"status": views.describe_status()}

    @app.post(f"/{token}/notices/<int:file_index>/<any(dismiss, override, discard):action>")
    def answer_notice(file_index: int, action: str) -> Json:
        files = list(session.files.values())
        if file_index >= len(files):
            abort(404)
        if action == "dismiss":
            files[file_index].was_changed_elsewhere = False
        else:
            session.resolve_conflicts(files[file_index].path, keeps_review=action == "override")
        return get_status()

    @app.post(f"/{token}/finish")
    def finish_review() -> Response:
        session.synchronize_files()
        response = jsonify(get_status())
        response.call_on_close(finish)
        return response

    return app


def _create_sign_routes(session: ReviewSession, views: ReviewViews) -> Blueprint:
    routes = Blueprint("signs", __name__)

    def build_reply(sign: Json | None) -> Json:
        return {"sign": sign, "status": views.describe_status()}

    @routes.get("/signs/<int:index>")
    def get_sign(index: int) -> Json:
        return build_reply(views.describe_sign(index))

    @routes.get("/signs/<int(signed=True):index>/next")
    def get_next_sign(index: int) -> Json:
        return build_reply(views.describe_next_sign(index))

    @routes.get("/signs/<int:index>/previous")
    def get_previous_sign(index: int) -> Json:
        return build_reply(views.describe_previous_sign(index))

    @routes.get("/signs/<int:index>/options")
    def get_options(index: int) -> Json:
        return {"options": views.describe_options(index, request.args["text"][:MAX_GLOSS_LENGTH])}

    @routes.post("/signs/<int:index>")
    def decide_sign(index: int) -> Json:
        session.decide_glosses([_parse_choice(request.get_json(), index)])
        return get_next_sign(index)

    @routes.post("/signs")
    def decide_signs() -> Json:
        items = _get_field(request.get_json(), "choices", list)
        session.decide_glosses([_parse_choice(item, _get_field(item, "index", int)) for item in items])
        return build_reply(None)

    @routes.post("/undo")
    def undo_decision() -> Json:
        return get_sign(session.undo_decision()[0].index)

    return routes


def _create_grid_routes(views: ReviewViews) -> Blueprint:
    routes = Blueprint("grids", __name__)
    routes.add_url_rule("/glosses", "glosses", lambda: {"items": views.list_glosses()})
    routes.add_url_rule("/glosses/tiles", "gloss", lambda: views.describe_gloss(request.args["name"]))
    routes.add_url_rule("/groups", "groups", lambda: {"items": views.list_groups()})
    routes.add_url_rule("/groups/tiles", "group", lambda: views.describe_group(request.args["name"]))
    routes.add_url_rule("/suspects/tiles", "suspects", views.describe_suspects)
    return routes


def _create_clip_routes(views: ReviewViews) -> Blueprint:
    """Return the routes of the video. They take a sign's number and never a path, so no other file can be read."""
    routes = Blueprint("clips", __name__)

    @routes.get("/clips/<int:index>/<any(sign, context, tile):size>")
    def get_clip(index: int, size: str) -> Response:
        sheet, interval, span = views.render_clip(index, is_large=size != "tile", has_margin=size == "context")
        layout = (sheet.frame_count, sheet.column_count, interval.duration_ms, *span.shift_by(-interval.start_ms))
        return Response(sheet.jpeg, mimetype="image/jpeg", headers={"X-Clip-Layout": " ".join(map(str, layout))})

    @routes.get("/clips/<int:index>/example")
    def get_example_clip(index: int) -> Response:
        return get_clip(views.find_example_index(index, request.args["gloss"]), "tile")

    return routes


def _format_flag(parameter_match: re.Match[str]) -> str:
    """Return the command's flag for a parameter name such as `media_dirs`, since the page's users start it there."""
    return "--" + parameter_match[1].removesuffix("s").replace("_", "-")


def _parse_choice(item: Any, index: int) -> GlossChoice:
    text = _get_field(item, "text", str)
    hand_mask = list(map(bool, _get_field(item, "handMask", list))) if "handMask" in item else None
    return GlossChoice(index, text, _get_field(item, "shownText", str), hand_mask)


def _get_field(item: Any, name: str, value_type: type[Value]) -> Value:
    value = item.get(name) if isinstance(item, dict) else None
    if not isinstance(value, value_type):
        abort(400)
    return value
