import configparser

from tests.systemd.manager import UNITS


def service_of(instance):
    unit = configparser.ConfigParser(interpolation=None, strict=False)
    unit.read_string((UNITS / "asgi-supervisor@.service").read_text().replace("%i", instance))
    return unit["Service"]


def test_each_instance_has_the_user_that_the_docs_name_and_folders_of_its_own():
    shop, blog = service_of("shop"), service_of("blog")
    assert (shop["User"], blog["User"], shop["DynamicUser"]) == ("asgi-shop", "asgi-blog", "yes")
    assert "`asgi-shop`" in (UNITS.parent / "docs/systemd.md").read_text()
    assert "Group" not in shop
    for folder in ("RuntimeDirectory", "StateDirectory"):
        assert shop[folder] != blog[folder] and shop[f"{folder}Mode"] == "0700"
