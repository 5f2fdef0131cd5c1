"""A small FastAPI app. Its routes are coroutines, so that the thread pool is not what gets measured."""

import os
from contextlib import asynccontextmanager

from fastapi import FastAPI

from benchmarks.apps.roster import sign_in


@asynccontextmanager
async def lifespan(app: FastAPI):
    sign_in()
    yield


app = FastAPI(lifespan=lifespan)


@app.get("/")
async def hello():
    return {"message": "Hello, world!"}


@app.get("/items/{item_id}")
async def item(item_id: int, q: str | None = None):
    return {"item_id": item_id, "q": q}


@app.api_route("/pid", methods=["GET", "POST"])
async def pid():
    return os.getpid()
