"""A PostgreSQL URL as libpq's parameters. No message from here repeats any part of a password.

Both libpq's and SQLAlchemy's spellings are read, and neither library's parser takes the other's.
Where they disagree, SQLAlchemy's meaning holds, since it was the first that gp-distill accepted.
"""

import re
from itertools import zip_longest
from urllib.parse import parse_qsl, quote, unquote

from psycopg import pq

from distill.errors import InvalidInput

_KEYWORDS = {option.keyword.decode() for option in pq.Conninfo.parse(b"")}
_QUERY = re.compile(rf"\?(?:{'|'.join(_KEYWORDS)})=.*")
_URL = re.compile(
    r"postgres[\w+]*://"
    r"(?:(?P<user>[^:/@]*)(?::(?P<password>[^@]*))?@)?"
    r"(?P<servers>[^/?]*)(?:/(?P<dbname>[^?]*))?(?:\?(?P<query>.*))?"
)
_SERVER = re.compile(r"(?:\[(?P<ipv6>[^]]+)\]|(?P<name>[^:]*))(?::(?P<port>\d*))?")
_EXPECTED = (
    "database: expected postgresql://USER:PASSWORD@HOST:PORT/NAME, with special characters in the "
    "password percent-encoded"
)


def parse(url: str) -> dict[str, str]:
    url = _QUERY.sub(lambda query: query[0].replace("@", "%40"), url.strip())
    # A second @ would put the rest of the password in the host, and so in error messages.
    if not (parts := _URL.fullmatch(url)) or url.count("@") > 1:
        raise InvalidInput(_EXPECTED)
    found = {name: unquote(parts[name] or "") for name in ("user", "password", "dbname")}
    found |= _servers(parts["servers"].split(",")) | _query(parts["query"] or "")
    return {name: value for name, value in found.items() if value}


def describe(parameters: dict[str, str]) -> str:
    """Who connects to what, for logs and messages."""
    hosts, ports = (parameters.get(name, "").split(",") for name in ("host", "port"))
    servers = [
        (f"[{host}]" if ":" in host else quote(host, safe="")) + (port and f":{port}")
        for host, port in zip_longest(hosts, ports, fillvalue=ports[-1])
    ]
    user = parameters.get("user", "")
    return f"postgresql://{user and f'{user}@'}{','.join(servers)}/{parameters.get('dbname', '')}"


def _servers(servers: list[str]) -> dict[str, str]:
    hosts, ports = [], []
    for server in servers:
        if not (parts := _SERVER.fullmatch(server)):
            raise InvalidInput(_EXPECTED)
        hosts.append(parts["ipv6"].replace("%25", "%") if parts["ipv6"] else unquote(parts["name"]))
        ports.append(parts["port"] or "")
    # A single port at the end is that of every host.
    return {"host": ",".join(hosts), "port": ",".join(ports) if any(ports[:-1]) else ports[-1]}


def _query(query: str) -> dict[str, str]:
    pairs = parse_qsl(query)
    found = dict(pairs)
    if found.get("ssl") == "true":  # JDBC's spelling, which libpq takes too.
        del found["ssl"]
        found.setdefault("sslmode", "require")
    if unknown := sorted(found.keys() - _KEYWORDS):
        # After a password with an unescaped &, the name would be a part of it.
        name = "one of the URL's parameters" if "password=" in query else repr(unknown[0])
        raise InvalidInput(f"database: {name} is not a connection parameter of PostgreSQL")
    hosts = [value for name, value in pairs if name == "host"]
    if len(hosts) > 1 or re.fullmatch(r"[\w.-]*:\d*", found.get("host", "")):
        names, _, ports = zip(*(host.partition(":") for host in hosts), strict=True)
        found["host"] = ",".join(names)
        if any(ports):
            found["port"] = ",".join(ports)
    return found
