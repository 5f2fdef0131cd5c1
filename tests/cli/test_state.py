import json

from websockets.sync.client import connect

from tests.cluster.backends import redis_server, state_flags  # noqa: F401


def test_state_and_publish_from_the_shell(serve, state_flags):  # noqa: F811
    server = serve("tests.cluster.app:app", *state_flags)

    def output(*arguments, **options):
        return server.command(*arguments, **options).stdout

    output("state", "set", "n", "41", "--ttl", "1h")
    assert server.json("/incr?n") == 42
    assert output("state", "get", "n") == "42\n"
    output("state", "set", "user:1", "-", input='{"name": "Zoë"}\n')
    output("state", "set", "user:\x1b[2J\n", "\x9b7")
    output("state", "set", "text", "7", "--text")
    assert (server.json("/get?user:1"), server.json("/get?text")) == ({"name": "Zoë"}, "7")
    assert sorted(output("state", "list", "user:").splitlines()) == ["user:1", "user:\\u001b[2J\\n"]
    assert output("state", "get", "user:\x1b[2J\n") == '"\\u009b7"\n'
    output("state", "delete", "n")

    with connect(f"ws://{server.addresses[0]}/chat") as socket:
        socket.recv(20)
        output("publish", "chat", "hello")
        assert json.loads(socket.recv(20)) == "hello"

    for arguments, cause in [
        (["get", "n"], "there is no key 'n'"),
        (["delete", "n"], "there is no key 'n'"),
        (["set", "n", "{name: 1}"], "--text"),
        (["set", "k" * 600, "1"], "over the limit of 512"),
    ]:
        result = server.command("state", *arguments, check=False)
        assert (result.returncode, result.stderr.count("\n")) == (1, 1)
        assert cause in result.stderr
