"""Apps that differ in how they take part in lifespan."""

import json


async def show_state(scope, send):
    state = scope.get("state", {})
    body = json.dumps(state).encode()
    state["leaked"] = True
    state.get("shared", []).append("seen")
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": body})


def answering(startup, shutdown):
    async def app(scope, receive, send):
        if scope["type"] != "lifespan":
            await show_state(scope, send)
            return
        scope["state"]["shared"] = []
        for answer in (startup, shutdown):
            event = (await receive())["type"]
            print(event, flush=True)
            if answer == "raise":
                raise LookupError(f"no database at {event}")
            await send({"type": f"{event}.{answer}", "message": f"no database at {event}"})

    return app


healthy = answering("complete", "complete")
startup_fails = answering("failed", "complete")
startup_raises = answering("raise", "complete")
shutdown_fails = answering("complete", "failed")
shutdown_raises = answering("complete", "raise")


async def unsupported(scope, receive, send):
    assert scope["type"] == "http", "only HTTP is spoken here"
    await show_state(scope, send)
