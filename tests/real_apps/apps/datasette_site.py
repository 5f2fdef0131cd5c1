from datasette.app import Datasette


def create_app(database):
    return Datasette([database], settings={"sql_time_limit_ms": 20_000}).app()
