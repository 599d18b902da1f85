"""Reading and showing a PostgreSQL URL. No message from here repeats any part of a password."""

import re
from itertools import zip_longest
from urllib.parse import quote

from psycopg import ProgrammingError
from psycopg.conninfo import conninfo_to_dict

from distill.errors import InvalidInput

# If a password has an unescaped @, / or ?, libpq may take the rest of it for the host or the
# database, and logs show those. Such a URL has an @ where this pattern allows none.
_UNAMBIGUOUS = re.compile(
    r"postgres(ql)?://"
    r"([^@/?]*@)?"  # The user and the password.
    r"[^@/]*"  # The hosts and their ports.
    r"(/[^@?]*(\?.*)?)?"  # The database and the parameters.
)
_PORTS = re.compile(r"[\d,]*")
_EXPECTED = (
    "database: expected a URL that libpq reads, like postgresql://USER:PASSWORD@HOST:PORT/NAME, "
    "with no parameters but libpq's, and with special characters in the password percent-encoded"
)


def parse(url: str) -> dict[str, str]:
    """Return the connection parameters in `url`, under libpq's names for them."""
    url = url.strip()
    if not _UNAMBIGUOUS.fullmatch(url):
        raise InvalidInput(_EXPECTED)
    try:
        parameters = {name: str(value) for name, value in conninfo_to_dict(url).items()}
    except (ProgrammingError, UnicodeError):
        raise InvalidInput(_EXPECTED) from None  # The parser's own message quotes the URL.
    # In USER:PASSWORD with the host left out, libpq takes the password for a port.
    if not _PORTS.fullmatch(parameters.get("port", "")):
        raise InvalidInput(_EXPECTED)
    return parameters


def describe(parameters: dict[str, str]) -> str:
    """Return a URL with only the user, the servers and the database, for logs and messages."""
    hosts = parameters.get("host", "").split(",")
    ports = parameters.get("port", "").split(",")
    servers = []
    for host, port in zip_longest(hosts, ports, fillvalue=ports[-1]):
        shown = f"[{host}]" if ":" in host else quote(host, safe="")
        servers.append(f"{shown}:{port}" if port else shown)
    user = f"{parameters['user']}@" if parameters.get("user") else ""
    return f"postgresql://{user}{','.join(servers)}/{parameters.get('dbname', '')}"
