"""Checks fake_sprites.py with the official client, sprites-py 0.7.2, which must be on PYTHONPATH.

    drive_sprites_sdk.py URL TOKEN

It prints `ok` if every result is as expected, and leaves no sprite behind.
"""

import importlib
import io
import os
import sys
from collections.abc import Callable

os.environ["SPRITES_CLIENT_SIGNALS"] = "0"
# Imported by name, so that type checks pass with the SDK and without it.
sdk, errors, types = map(importlib.import_module, ("sprites", "sprites.exceptions", "sprites.types"))


def refusal(kind: type[Exception], call: Callable[..., object], *arguments: object) -> str:
    try:
        call(*arguments)
    except kind as error:
        return str(error)
    raise AssertionError(f"{call} did not raise {kind.__name__}")


def main(url: str, token: str) -> None:
    client = sdk.SpritesClient(token, base_url=url)
    names = [f"sdk-{number}" for number in range(5)]
    for name in [*names, "other-sdk"]:
        assert client.create_sprite(name, labels=["test"]).name == name
    assert "status 400" in refusal(errors.SpriteError, client.create_sprite, names[0])
    refusal(errors.AuthenticationError, sdk.SpritesClient(f"not-{token}", base_url=url).get_sprite, names[0])

    pages = [client.list_sprites(types.ListOptions("sdk-", 2))]
    while pages[-1].has_more:
        pages.append(client.list_sprites(types.ListOptions("sdk-", 2, pages[-1].next_continuation_token)))
    assert len(pages) >= 3 and [entry.name for page in pages for entry in page.sprites] == names
    assert [entry.name for entry in client.list_all_sprites("sdk-")] == names

    sprite = client.get_sprite(names[0])
    assert sprite.labels == ["test"]
    data, odd = os.urandom(300_000), "a b;&+%=é\n"
    for code in 4, 255:  # Twice, as the two forms of the exit message take turns.
        stdout, stderr = io.BytesIO(), io.BytesIO()
        script = f'/bin/cat; printf %s "$1|$WORD|$PWD|$HOME" >&2; exit {code}'
        streams = {"stdin": io.BytesIO(data), "stdout": stdout, "stderr": stderr}
        command = sprite.command("sh", "-c", script, "sh", odd, env={"WORD": odd}, cwd="/tmp", timeout=60, **streams)
        refusal(errors.ExitError, command.run)
        assert command.exit_code == code
        assert stdout.getvalue() == data and stderr.getvalue().decode() == f"{odd}|{odd}|/tmp|"
    assert sprite.command("sh", "-c", "id -un; sudo -n id -u").output() == b"sprite\n0\n"
    assert sprite.list_sessions() == []

    assert sprite.get_network_policy().rules == []
    rules = [types.PolicyRule(domain="example.com", action="allow"), types.PolicyRule(domain="*", action="deny")]
    sprite.update_network_policy(types.NetworkPolicy(rules=rules))
    assert sprite.get_network_policy().rules == rules

    for name in [*names, "other-sdk"]:
        client.delete_sprite(name)
        refusal(errors.NotFoundError, client.get_sprite, name)
    refusal(errors.NotFoundError, client.delete_sprite, names[0])
    assert client.list_all_sprites("sdk-") == []
    print("ok")


if __name__ == "__main__":
    main(*sys.argv[1:])
