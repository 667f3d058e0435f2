"""Translation of the Python parameter names in library messages to command-line flags."""

import click

from elan_isl.errors import replace_parameter_names

COMPOSITE_PARAMETER_TERMS = {
    "experiment": "--streams, --frames, --fusion and --preset",
    "at_ms": "the @TIME of --like",
    "end_ms": "the END of --like FILE@START-END",
}
"""The Python parameters that do not correspond to exactly one click parameter."""


def translate_parameter_names(message: str) -> str:
    """Replace each backticked Python parameter name in `message` with its command-line term.

    Other backticked text is unchanged. Call this only while a click command is running.
    """
    terms = build_parameter_terms(click.get_current_context().find_root().command)
    return replace_parameter_names(message, terms)


def build_parameter_terms(root_command: click.Command) -> dict[str, str]:
    """Map the parameter names of all subcommands of `root_command` to their flags or argument placeholders.

    All subcommands are included, because a message of one command may recommend an option of another.
    """
    commands = root_command.commands.values() if isinstance(root_command, click.Group) else [root_command]
    terms = {
        parameter.name: _get_parameter_term(parameter)
        for command in commands
        for parameter in command.params
        if parameter.name
    }
    return terms | COMPOSITE_PARAMETER_TERMS


def _get_parameter_term(parameter: click.Parameter) -> str:
    if isinstance(parameter, click.Argument):
        return parameter.human_readable_name.strip("[]")
    return max(parameter.opts, key=len)
