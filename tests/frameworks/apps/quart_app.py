import hashlib

from quart import Quart, request, send_file, websocket

from tests.frameworks.apps import common

app = Quart(__name__)


@app.before_serving
async def start():
    app.config["GREETING"] = "hello"


@app.after_request
async def stamp(response):
    response.headers["x-middleware"] = "yes"
    return response


@app.get("/hello/<name>")
def hello(name):
    return [app.config["GREETING"], name, request.args["q"]]


@app.get("/events")
async def events():
    return common.events


@app.get("/release")
async def release():
    common.release()
    return ""


@app.get("/stream")
async def stream():
    return common.two_parts()


@app.get("/silent")
async def silent():
    return common.silent_after_one_part()


@app.get("/job")
async def job():
    app.add_background_task(common.start_job())
    return ""


@app.get("/file")
async def file():
    return await send_file(common.__file__)


@app.post("/upload")
async def upload():
    if request.mimetype == "multipart/form-data":
        return hashlib.sha256((await request.files)["file"].read()).hexdigest()
    return hashlib.sha256(await request.get_data()).hexdigest()


@app.websocket("/socket")
async def socket():
    await websocket.accept()
    while (text := await websocket.receive()) != "bye":
        await websocket.send(text)
    await websocket.close(4000)
