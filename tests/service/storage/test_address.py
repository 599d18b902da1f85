"""Database URLs, and keeping their passwords out of messages."""

import traceback

import pytest

from distill.errors import InvalidInput
from service.storage import address, postgresql
from service.storage.database import Database


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("postgresql://\n", {}),
        (
            "postgres://u:p%40ss%2F@h:5433/d%40b",
            {"user": "u", "password": "p@ss/", "host": "h", "port": "5433", "dbname": "d@b"},
        ),
        ("postgresql://one,two:5433", {"host": "one,two", "port": ",5433"}),
        ("postgresql://[::1]:1,%2Ftmp:2", {"host": "::1,/tmp", "port": "1,2"}),
        ("postgresql://?host=/tmp&options=a+b%20c", {"host": "/tmp", "options": "a+b c"}),
        ("postgresql:///?user=me@lab&password=p@ss", {"user": "me@lab", "password": "p@ss"}),
    ],
)
def test_a_url_means_what_it_means_to_libpq(url, expected):
    assert address.parse(url) == expected


@pytest.mark.parametrize(
    "url",
    [
        "mysql://u:secret@h/d",
        "postgresql+psycopg://u:secret@h/d",
        "secret",
        "postgresql://u:secret/d",
        "postgresql://u:a@secret@h/d",
        "postgres://u:a@secret/b@h/d",
        "postgresql://u:a/secret@h/d",
        "postgresql://u:1/secret@h/d",
        "postgresql://u:1/a?secret@h/d",
        "postgresql://h:5432?password=a@secret",
        "postgresql://u:secret%zz@h/d",
        "postgresql://u:secret%ff@h/d",
        "postgresql://u:secret@[::1/d",
        "postgresql://u:secret@h/d?timeout=3",
        "postgresql://h/d?password=a&secret=b",
    ],
)
def test_a_bad_url_is_refused_without_repeating_it(url):
    with pytest.raises(InvalidInput, match="postgresql://USER") as refusal:
        Database(url)
    assert "secret" not in "".join(traceback.format_exception(refusal.value))


def test_no_name_of_a_database_has_its_password():
    database = Database(
        "postgresql://u:secret@%2Ftmp:1,[::1]:2/d?password=secret&sslpassword=secret"
    )
    assert str(database) == "postgresql://u@%2Ftmp:1,[::1]:2/d"
    assert "secret" not in database.engine.url.render_as_string(hide_password=False)


def test_the_url_beats_the_environment_which_beats_our_defaults(monkeypatch):
    monkeypatch.setenv("PGCONNECT_TIMEOUT", "7")
    ours = postgresql.resolve_parameters("postgresql://one,two/d")
    assert (ours["connect_timeout"], ours["target_session_attrs"]) == ("7", "read-write")
    theirs = dict.fromkeys(ours.keys() - {"host", "port", "dbname"}, "9")
    url = "postgresql://one,two/d?" + "&".join(f"{name}=9" for name in theirs)
    assert postgresql.resolve_parameters(url) == ours | theirs
