"""The shop's agent as a web service. Any number of replicas may run it: see README.md.

Run as a script, it creates the tables.
"""

import asyncio
import os
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Body, FastAPI
from langchain.agents import create_agent
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool
from shop import TABLES, TOOLS, query

from agentguard_langgraph import GuardMiddleware, ReviewWorker


@asynccontextmanager
async def checkpointer():
    options = {"autocommit": True, "row_factory": dict_row}
    async with AsyncConnectionPool(os.environ["DATABASE_URL"], kwargs=options, open=False) as pool:
        yield AsyncPostgresSaver(pool)


async def send_answer(thread: str, result: dict) -> None:
    """Pass the agent's answer on to the customer, unless the thread is waiting for a review."""
    if "__interrupt__" not in result:
        # After a crash the worker can bring an answer twice. Its id keeps it from being sent twice.
        answer = result["messages"][-1]
        statement = "INSERT INTO answers VALUES (%s, %s, %s) ON CONFLICT DO NOTHING"
        await query(statement, answer.id, thread, answer.text)


@asynccontextmanager
async def lifespan(app: FastAPI):
    middleware = GuardMiddleware(config="agentguard.toml")
    async with checkpointer() as saver:
        app.state.agent = create_agent(
            os.environ.get("MODEL", "openai:gpt-4o"),
            TOOLS,
            system_prompt="You handle refunds for a shop.",
            middleware=[middleware],
            checkpointer=saver,
        )
        async with ReviewWorker(app.state.agent, middleware.guard, on_answer=send_answer):
            yield


app = FastAPI(lifespan=lifespan)


@app.post("/threads/{thread}")
async def say(thread: str, text: Annotated[str, Body(embed=True)]) -> dict:
    """Take a customer's message. If the thread pauses, its answer follows after the review."""
    config = {"configurable": {"thread_id": thread}}
    result = await app.state.agent.ainvoke({"messages": text}, config)
    await send_answer(thread, result)
    return {"paused": "__interrupt__" in result}


@app.get("/threads/{thread}")
async def answers(thread: str) -> list[str]:
    """Return what the agent has answered in a thread."""
    rows = await query("SELECT words FROM answers WHERE thread = %s", thread)
    return [words for (words,) in rows]


async def create_tables() -> None:
    await query(TABLES)
    async with checkpointer() as saver:
        await saver.setup()


if __name__ == "__main__":
    asyncio.run(create_tables())
