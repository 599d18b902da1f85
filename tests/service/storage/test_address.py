"""URLs, with libpq's and SQLAlchemy's own parsers as the oracles of their spellings."""

import pytest
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict

from distill.errors import InvalidInput
from service.storage import address, postgresql
from service.storage.database import Database


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://",
        "postgres://u:p%40ss%2F@h:5433/d%20b",
        "postgresql://u@one:5432,two:5433/d?target_session_attrs=any",
        "postgresql://one:5433,two/d",
        "postgresql://[::1]:5432,[2001:db8::2]:5433/d",
        "postgresql://%2Fvar%2Frun%2Fpostgresql:5433/d",
        "postgresql:///d?host=/var/run/postgresql&port=5433",
        "postgresql:///d?host=one,two&port=1,2",
        "postgresql:///d?host=::1",
        "postgresql://h:5432/d?user=me@lab&password=p@ss",
        "postgresql://u:p@h/d?ssl=true&options=-c%20search_path%3Dours",
    ],
)
def test_libpqs_spellings(url):
    assert address.parse(url) == conninfo_to_dict(url)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql+psycopg://u:p@h/d",
        "postgresql+psycopg2://u:p@h:5433/d?sslmode=require&sslcert=",
        "postgresql://u:a/b?c#d:e f%zz+@h/d",
        "postgresql://u@one,two:5433/d",
        "postgresql://u@/d?host=one:1&host=two:2&host=three",
        "postgresql://u@/d?host=one:1",
        "postgresql://u@:5433/d?host=/tmp",
        "postgresql://[fe80::1%eth0]/d",
        "postgresql://h/d?options=-c+search_path%3Dours",
    ],
)
def test_sqlalchemys_spellings(url):
    dialect = sa.make_url("postgresql+psycopg://").get_dialect()()
    _, expected = dialect.create_connect_args(sa.make_url(url))
    assert address.parse(url) == {name: str(value) for name, value in expected.items()}


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("mysql://u:secret@h/d", "postgresql://USER"),
        ("secret", "postgresql://USER"),
        ("postgresql://u:secret/d", "postgresql://USER"),
        ("postgresql://u:a@secret@h/d", "postgresql://USER"),
        ("postgres://u:a@secret/b@h/d", "postgresql://USER"),
        ("postgresql://u:secret@h/d?timeout=3", "'timeout' is not"),
        ("postgresql://h/d?password=a&secret=b", "not a connection parameter"),
    ],
)
def test_a_bad_address_is_refused_without_repeating_it(url, words):
    with pytest.raises(InvalidInput, match=words) as refusal:
        Database(url)
    assert "secret" not in str(refusal.value)


def test_no_name_of_a_database_has_its_password():
    database = Database(
        "postgresql://u:secret@%2Ftmp:1,[::1]:2/d?password=secret&sslpassword=secret"
    )
    assert str(database) == "postgresql://u@%2Ftmp:1,[::1]:2/d"
    assert "secret" not in database.engine.url.render_as_string(hide_password=False)


def test_the_url_beats_the_environment_which_beats_our_defaults(monkeypatch):
    monkeypatch.setenv("PGCONNECT_TIMEOUT", "7")
    ours = postgresql.parameters("postgresql://one,two/d")
    assert (ours["connect_timeout"], ours["target_session_attrs"]) == ("7", "read-write")
    theirs = dict.fromkeys(ours.keys() - {"host", "dbname"}, "9")
    url = "postgresql://one,two/d?" + "&".join(f"{name}=9" for name in theirs)
    assert postgresql.parameters(url) == ours | theirs
