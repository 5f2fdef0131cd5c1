"""`supervisor completion`."""

import click


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a script that makes a shell complete commands, flags and values.

    \b
    bash: eval "$(supervisor completion bash)"
    zsh:  eval "$(supervisor completion zsh)"
    fish: supervisor completion fish | source
    """
    from click.shell_completion import shell_complete

    shell_complete(context.find_root().command, {}, "supervisor", "_SUPERVISOR_COMPLETE", f"{shell}_source")
