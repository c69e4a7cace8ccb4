"""A bare Vault client: HTTP/1.1 written straight onto kept-alive sockets, with no library in the way."""

import asyncio
import json
import os
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple, TypeVar
from urllib.parse import urlsplit

Item = TypeVar("Item")

URL = os.environ["TEST_VAULT_URL"]
ROOT = os.environ["TEST_VAULT_TOKEN"]
POLICY = """
path "auth/token/lookup-accessor" { capabilities = ["update"] }
path "auth/token/revoke-accessor" { capabilities = ["update"] }
"""


class Token(NamedTuple):
    run_id: str
    accessor: str
    value: str


class Vault:
    def __init__(self) -> None:
        self.idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []

    async def call(self, path: str, token: str, body: object, *expected: int) -> tuple[int, bytes]:
        address = urlsplit(URL)
        reader, writer = self.idle.pop() if self.idle else await asyncio.open_connection(address.hostname, address.port)
        method, sent = ("GET", "") if body is None else ("POST", json.dumps(body))
        writer.write(
            f"{method} /v1/{path} HTTP/1.1\r\nHost: {address.netloc}\r\nX-Vault-Token: {token}\r\n"
            f"Content-Length: {len(sent)}\r\n\r\n{sent}".encode()
        )
        head = await reader.readuntil(b"\r\n\r\n")
        status = int(head[9:12])
        length = 0 if status == 204 else int(head.split(b"Content-Length: ")[1].split()[0])
        answer = await reader.readexactly(length)
        self.idle.append((reader, writer))
        if status not in expected:
            raise RuntimeError(f"{path}: {status} {answer!r}")
        return status, answer

    async def issue(self, run_id: str, policy: str = "default") -> Token:
        request = {"policies": [policy], "meta": {"run_id": run_id}}
        auth = json.loads((await self.call("auth/token/create", ROOT, request, 200))[1])["auth"]
        return Token(run_id, auth["accessor"], auth["client_token"])

    async def issue_many(self, name: str, count: int) -> list[Token]:
        tokens: list[Token] = []

        async def issue(number: int) -> None:
            tokens.append(await self.issue(f"{name}-{number}"))

        await in_parallel(issue, range(count), 16)
        return tokens

    async def issue_revoker(self) -> Token:
        await self.call("sys/policies/acl/bench-revoker", ROOT, {"policy": POLICY}, 204)
        return await self.issue("revoker", "bench-revoker")

    async def accepts(self, token: Token) -> bool:
        return (await self.call("auth/token/lookup-self", token.value, None, 200, 403))[0] == 200

    async def revoke(self, token: Token, revoker: Token) -> None:
        """The three calls that runbound makes."""
        for action, status in (("lookup", 200), ("revoke", 204), ("lookup", 400)):
            await self.call(f"auth/token/{action}-accessor", revoker.value, {"accessor": token.accessor}, status)


async def in_parallel(work: Callable[[Item], Awaitable[None]], items: Iterable[Item], workers: int) -> None:
    remaining = iter(items)

    async def worker() -> None:
        for item in remaining:
            await work(item)

    await asyncio.gather(*(worker() for _ in range(workers)))
