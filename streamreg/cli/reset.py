"""`streamreg reset`: starts series again, relearns them, or deletes stored state."""

import argparse
import functools

from streamreg.cli.confirmation import add_yes_option, describe_target, require_confirmation
from streamreg.cli.options import Subparsers, add_config_option
from streamreg.core.errors import UsageError
lazy from streamreg.config.loading import load_config
lazy from streamreg.config.root import ServiceConfig
lazy from streamreg.config.time_arguments import parse_since
lazy from streamreg.connectors.kafka.admin import KafkaAdmin
lazy from streamreg.core.timestamps import format_timestamp
lazy from streamreg.runtime.commands.messages import Action
lazy from streamreg.runtime.commands.submission import CommandOptions, submit_command
lazy from streamreg.runtime.reset import reset_state


def register_command(commands: Subparsers) -> None:
    parser = commands.add_parser(
        "reset",
        help="reset series, rebuild fits from retained input, or delete stored state",
        description="With --series, --since or --relearn, this works while the service runs. "
        "Otherwise every instance must be stopped. With only --model, it deletes that model's "
        "state, and the model resumes at the current offsets. With no option, it deletes all "
        "state, and the input is read again from the earliest offset.",
    )
    add_config_option(parser)
    parser.add_argument("--model", metavar="NAME", help="only this model (default: every model)")
    parser.add_argument(
        "--series",
        metavar="NAME",
        action="append",
        help="reset this series to an empty fit; may be repeated",
    )
    parser.add_argument(
        "--since",
        metavar="TIME",
        help="rebuild the fits from the retained rows since this event time, or since a duration "
        "such as 2d ago",
    )
    parser.add_argument(
        "--relearn",
        action="store_true",
        help="rebuild the fits from all the input that Kafka retains",
    )
    parser.add_argument(
        "--baseline", action="store_true", help="keep the series' fit, and take a new baseline"
    )
    add_yes_option(parser)
    parser.set_defaults(execute=_execute_command)


def _execute_command(options: argparse.Namespace) -> None:
    is_relearning = options.relearn or options.since is not None
    if options.baseline and is_relearning:
        raise UsageError("--baseline keeps the fit, so it excludes --since and --relearn")
    if options.baseline and not options.series:
        raise UsageError("--baseline needs --series")
    if is_relearning and options.model is None and not options.series:
        raise UsageError("--relearn and --since need --model or --series")
    config = load_config(options.config, ServiceConfig)
    if is_relearning or options.series:
        _submit_command(config, options, is_relearning)
    else:
        _delete_stored_state(config, options)


def _submit_command(
    config: ServiceConfig, options: argparse.Namespace, is_relearning: bool
) -> None:
    target = describe_target(options.model, options.series)
    since_ns = None if options.since is None else parse_since(options.since, config.input)
    if options.baseline:
        action, question = Action.BASELINE, f"Take a new baseline for {target}?"
        result = f"Taking a new baseline for {target} from the next rows. The fit is kept."
    elif is_relearning:
        rows = "the retained rows"
        rows += "" if since_ns is None else f" since {format_timestamp(since_ns)}"
        action, question = Action.RELEARN, f"Forget {target}, and learn again from {rows}?"
        result = f"Relearned {target} from {rows}."
    else:
        action, question = Action.RESET, f"Forget {target}, and start again from now?"
        result = f"Started {target} again from now."
    submit_command(
        config,
        CommandOptions(action, options.model, options.series, since_ns),
        functools.partial(print, flush=True),
        lambda: require_confirmation(options, question),
    )
    print(result)


def _delete_stored_state(config: ServiceConfig, options: argparse.Namespace) -> None:
    if options.model is None:
        target = f"every fit of {config.name}"
        consequence = "The next start learns from the input that Kafka still has."
    else:
        target = f"model {options.model!r} of {config.name}"
        consequence = "It starts afresh, and the other models are kept."
    with KafkaAdmin(config.kafka) as admin:
        require_confirmation(options, f"Forget {target} for good? {consequence}")
        had_state = reset_state(config, admin, options.model)
    print(f"Forgot {target}. {consequence}" if had_state else f"Nothing is stored for {target}.")
