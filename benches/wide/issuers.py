"""For each kind of provider: real credentials, runbound's settings for them, and a count of those that still work."""

import json
import os
import secrets
import ssl
import subprocess
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple
from urllib.parse import urlencode

import jwt
from harness.web import Client, in_parallel
from providers.vault_client import Vault

from lab import Lab

WORKERS = 8
LEASE_POLICY = 'path "sys/leases/*" { capabilities = ["update"] }'
KV_POLICY = """
path "secret/data/runs/*" { capabilities = ["read"] }
path "secret/destroy/runs/*" { capabilities = ["update"] }
"""


class Issued(NamedTuple):
    # Each run's credential_ref.
    refs: dict[str, str]
    # Under [providers.NAME].
    settings: dict[str, object]
    # The secrets that those name.
    files: dict[str, str]
    # As the provider itself tells it. None where nothing can revoke them.
    working: Callable[[], Awaitable[int]] | None
    outcome: str = "confirmed"


def unique(prefix: str) -> str:
    return prefix + secrets.token_hex(4)


async def for_each(runs: list[str], issue: Callable[[str], Awaitable[Any]]) -> dict[str, Any]:
    async def pair(run: str) -> tuple[str, Any]:
        return run, await issue(run)

    return dict(await in_parallel(pair, runs, WORKERS))


def vault_of(lab: Lab) -> Vault:
    server = lab.server("vault")
    return Vault(server["TEST_VAULT_URL"], server["TEST_VAULT_TOKEN"])


@asynccontextmanager
async def vault_tokens(lab: Lab, runs: list[str]) -> AsyncIterator[Issued]:
    async def working() -> int:
        return sum(await in_parallel(vault.accepts, tokens.values(), WORKERS))

    async with vault_of(lab) as vault:
        tokens, revoker = await for_each(runs, vault.issue), await vault.issue_revoker()
        refs = {run: token.accessor for run, token in tokens.items()}
        yield Issued(refs, {"url": vault.url, "token_file": "vault"}, {"vault": revoker.value}, working)


def sql(lab: Lab, statements: str) -> str:
    server = lab.server("postgres")
    psql = ["psql", "-XAtq", "-v", "ON_ERROR_STOP=1", "-h", "127.0.0.1", "-p", server["TEST_POSTGRES_PORT"]]
    environment = os.environ | {"PGUSER": "postgres", "PGPASSWORD": server["TEST_POSTGRES_PASSWORD"]}
    return subprocess.check_output(psql, input=statements, env=environment, text=True)


async def logins(lab: Lab, mark: str) -> int:
    return int(sql(lab, f"SELECT count(*) FROM pg_roles WHERE rolcanlogin AND rolname LIKE '%{mark}%'"))


@asynccontextmanager
async def postgres_roles(lab: Lab, runs: list[str]) -> AsyncIterator[Issued]:
    server, prefix, revoker, password = lab.server("postgres"), unique("run_"), unique("revoker_"), unique("")
    refs = {run: f"{prefix}_{number}" for number, run in enumerate(runs)}
    sql(lab, f"CREATE ROLE {revoker} LOGIN CREATEROLE PASSWORD '{password}' IN ROLE pg_signal_backend")
    sql(lab, "".join(f"CREATE ROLE {role} LOGIN ADMIN {revoker};" for role in refs.values()))
    settings = {
        "url": f"postgres://{revoker}@127.0.0.1:{server['TEST_POSTGRES_PORT']}/postgres",
        "password_file": "postgres",
        "ca_file": server["TEST_POSTGRES_CA"],
        "prefixes": [prefix],
    }
    yield Issued(refs, {**settings}, {"postgres": password}, partial(logins, lab, prefix))


@asynccontextmanager
async def vault_leases(lab: Lab, runs: list[str]) -> AsyncIterator[Issued]:
    server, mount, role = lab.server("postgres"), unique("database-"), secrets.token_hex(4)
    login = f"postgres:{server['TEST_POSTGRES_PASSWORD']}@127.0.0.1:{server['TEST_POSTGRES_PORT']}"
    database = {"plugin_name": "postgresql-database-plugin", "allowed_roles": "*"}
    statements = {
        "creation_statements": 'CREATE ROLE "{{name}}" LOGIN',
        "revocation_statements": 'DROP ROLE "{{name}}"',
    }

    async def lease(_: str) -> object:
        return (await vault.get(f"/v1/{mount}/creds/{role}")).json()["lease_id"]

    async with vault_of(lab) as vault:
        await vault.call(f"/v1/sys/mounts/{mount}", {"type": "database"}, 204)
        database["connection_url"] = f"postgres://{login}/postgres?sslmode=disable"
        await vault.call(f"/v1/{mount}/config/main", database, 200, 204)
        await vault.call(f"/v1/{mount}/roles/{role}", {"db_name": "main", **statements}, 204)
        refs, revoker = await for_each(runs, lease), await vault.issue_revoker(LEASE_POLICY)
        settings = {"url": vault.url, "token_file": "vault", "prefixes": [f"{mount}/creds/{role}"]}
        yield Issued(refs, {**settings}, {"vault": revoker.value}, partial(logins, lab, role))


class Realm(Client):
    """A new Keycloak realm, where each run logs in through `agent`."""

    def __init__(self, lab: Lab) -> None:
        server = lab.server("keycloak")
        super().__init__(server["TEST_KEYCLOAK_URL"])
        self.name, self.secret, self.password = unique("realm-"), unique("secret-"), server["TEST_KEYCLOAK_PASSWORD"]
        self.endpoints = f"/realms/{self.name}/protocol/openid-connect"
        self.tokens: dict[str, Any] = {}

    async def form(self, path: str, **fields: str) -> Any:
        body = urlencode(fields).encode()
        return (await self.call(path, body, 200, media_type="application/x-www-form-urlencoded")).json()

    async def as_agent(self, endpoint: str, **fields: str) -> Any:
        return await self.form(f"{self.endpoints}/{endpoint}", client_id="agent", client_secret=self.secret, **fields)

    async def log_in(self, runs: list[str]) -> None:
        attributes = {"allow.token.introspection.without.audience.check": "true"}
        clients = [
            {"clientId": "agent", "secret": self.secret, "directAccessGrantsEnabled": True, "attributes": attributes},
            {"clientId": "runbound", "secret": self.secret, "serviceAccountsEnabled": True},
        ]
        account = {"username": "service-account-runbound", "enabled": True, "serviceAccountClientId": "runbound"}
        account["clientRoles"] = {"realm-management": ["manage-users"]}
        # Ten sessions each at every size, since runbound looks for a session in its user's list.
        names = {run: f"user-{number // 10}" for number, run in enumerate(runs)}
        person = {"enabled": True, "firstName": "A", "lastName": "B"}
        person["credentials"] = [{"type": "password", "value": self.secret}]
        users = [{"username": name, "email": f"{name}@example.com", **person} for name in set(names.values())]
        realm = {"realm": self.name, "enabled": True, "accessTokenLifespan": 3600, "clients": clients}
        realm |= {"users": [account, *users], "passwordPolicy": "hashAlgorithm(pbkdf2-sha256) and hashIterations(1)"}
        login = {"grant_type": "password", "client_id": "admin-cli", "username": "admin", "password": self.password}
        admin = await self.form("/realms/master/protocol/openid-connect/token", **login)
        await self.call("/admin/realms", realm, 201, token=admin["access_token"])
        ask = partial(self.as_agent, "token", grant_type="password", password=self.secret)
        self.tokens = await for_each(runs, lambda run: ask(username=names[run]))

    async def working(self) -> int:
        ask = partial(self.as_agent, "token/introspect")
        answers = await in_parallel(lambda each: ask(token=each["access_token"]), self.tokens.values(), WORKERS)
        return sum(answer["active"] for answer in answers)


@asynccontextmanager
async def keycloak_sessions(lab: Lab, runs: list[str]) -> AsyncIterator[Issued]:
    async with Realm(lab) as realm:
        await realm.log_in(runs)
        unchecked: Any = {"verify_signature": False}
        claims = {run: jwt.decode(each["access_token"], options=unchecked) for run, each in realm.tokens.items()}
        refs = {run: f"{each['sub']}/{each['sid']}" for run, each in claims.items()}
        login = {"url": realm.url, "realm": realm.name, "client_id": "runbound", "client_secret_file": "client"}
        yield Issued(refs, {**login, "clients": ["agent"]}, {"client": realm.secret}, realm.working)


@asynccontextmanager
async def oauth_tokens(lab: Lab, runs: list[str]) -> AsyncIterator[Issued]:
    async def store(run: str) -> str:
        path = f"runs/{realm.name}/{run}"
        await vault.call(f"/v1/secret/data/{path}", {"data": realm.tokens[run]}, 200)
        return path

    async with Realm(lab) as realm, vault_of(lab) as vault:
        await realm.log_in(runs)
        refs, revoker = await for_each(runs, store), await vault.issue_revoker(KV_POLICY)
        settings: dict[str, object] = {
            "revocation_url": f"{realm.url}{realm.endpoints}/revoke",
            "introspection_url": f"{realm.url}{realm.endpoints}/token/introspect",
            "client_id": "agent",
            "client_secret_file": "client",
            "vault.url": vault.url,
            "vault.token_file": "vault",
            "vault.prefixes": ["runs"],
        }
        yield Issued(refs, settings, {"client": realm.secret, "vault": revoker.value}, realm.working)


@asynccontextmanager
async def kubernetes_secrets(lab: Lab, runs: list[str]) -> AsyncIterator[Issued]:
    server, namespace = lab.server("kubernetes"), unique("runs-")
    url, token, authority = (server[f"TEST_KUBERNETES_{name}"] for name in ("URL", "TOKEN", "CA"))
    path = f"/api/v1/namespaces/{namespace}/secrets"

    async def create(run: str) -> str:
        await cluster.call(path, {"metadata": {"name": run, "labels": {"runbound/run-id": run}}}, 201)
        return f"{namespace}/{run}"

    async def working() -> int:
        return len((await cluster.get(path)).json()["items"])

    async with Client(url, token, ssl.create_default_context(cafile=authority)) as cluster:
        await cluster.call("/api/v1/namespaces", {"metadata": {"name": namespace}}, 201)
        settings = {"url": url, "token_file": "cluster", "ca_file": authority, "namespaces": [namespace]}
        yield Issued(await for_each(runs, create), {**settings}, {"cluster": token}, working)


def keys(runs: list[str]) -> dict[str, str]:
    return {run: f"key_{run}" for run in runs}


@asynccontextmanager
async def webhook_keys(lab: Lab, runs: list[str]) -> AsyncIterator[Issued]:
    valid = set(keys(runs).values())

    class Receiver(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self) -> None:
            valid.discard(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["data"]["credential_ref"])
            self.send_response_only(204)
            self.end_headers()

    class Server(ThreadingHTTPServer):
        # The default is fewer than a lane's connections, and a dropped one is tried again only after a second.
        request_queue_size = 128

    async def working() -> int:
        return len(valid)

    with Server(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        # This receiver outruns the default `rate`, which would be all that is timed.
        settings = {"url": f"http://127.0.0.1:{server.server_port}/", "secret_file": "webhook", "rate": 1_000_000}
        try:
            yield Issued(keys(runs), settings, {"webhook": f"whsec_{secrets.token_hex(22)}"}, working, "delivered")
        finally:
            server.shutdown()


@asynccontextmanager
async def unanswered_keys(lab: Lab, runs: list[str]) -> AsyncIterator[Issued]:
    yield Issued(keys(runs), {"confirm": False}, {}, None, "delivered")


@asynccontextmanager
async def expiring_keys(lab: Lab, runs: list[str]) -> AsyncIterator[Issued]:
    yield Issued(keys(runs), {}, {}, None, "unrevocable")
