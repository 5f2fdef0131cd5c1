import asyncio
import os
from collections.abc import AsyncGenerator

import strawberry
from strawberry.asgi import GraphQL


@strawberry.type
class Query:
    @strawberry.field
    def pid(self) -> int:
        return os.getpid()


@strawberry.type
class Subscription:
    @strawberry.subscription
    async def pid(self) -> AsyncGenerator[int]:
        try:
            while True:
                yield os.getpid()
                await asyncio.sleep(0.001)
        finally:
            print("unsubscribed", flush=True)


app = GraphQL(strawberry.Schema(Query, subscription=Subscription))
