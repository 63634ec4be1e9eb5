"""A small shop: its tables, and the tools with which its agent looks up and refunds orders."""

import os

from langchain_core.tools import tool
from psycopg import AsyncConnection

TABLES = """
CREATE TABLE IF NOT EXISTS refunds (order_id text, amount integer);
CREATE TABLE IF NOT EXISTS answers (id text PRIMARY KEY, thread text, words text);
"""


async def query(statement: str, *values: object) -> list[tuple]:
    """Run one statement on the shop's database, and return its rows."""
    async with await AsyncConnection.connect(os.environ["DATABASE_URL"]) as connection:
        cursor = await connection.execute(statement, values)
        return await cursor.fetchall() if cursor.description else []


@tool
async def get_refunds(order_id: str) -> str:
    """List the amounts that have already been refunded on an order."""
    rows = await query("SELECT amount FROM refunds WHERE order_id = %s", order_id)
    return str([amount for (amount,) in rows])


@tool
async def refund(order_id: str, amount: int) -> str:
    """Refund a number of dollars on an order."""
    await query("INSERT INTO refunds VALUES (%s, %s)", order_id, amount)
    return f"Refunded {amount}."


TOOLS = [get_refunds, refund]
