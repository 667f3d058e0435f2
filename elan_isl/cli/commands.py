"""The click commands. Each forwards its options to one public function, and prints a summary of the result.

A command's docstring is its `--help` text. After changing a command, regenerate docs/commands.md (see `reference`).
"""

import itertools
from pathlib import Path
from typing import Any

import click

import elan_isl
from elan_isl.cli.options import (
    PATH,
    context_tier_option,
    create_enum_option,
    create_model_option,
    create_tier_option,
    dry_run_option,
    experiment_options,
    files_argument,
    hardware_options,
    jobs_option,
    media_dir_option,
    parse_like_option,
    parse_time_option,
    pop_experiment,
    precision_option,
    result_list_options,
    saving_options,
    tier_option,
    verbose_option,
    video_option,
)
from elan_isl.cli.summaries import models, preparation, review, similarity, suggestions, videos
from elan_isl.cli.terminal import interrupt_on_termination, print_summary, show_progress_and_errors
from elan_isl.options import DEFAULT_SEGMENTER_MINUTES, DEFAULT_SIMILARITY, SIGNS_TIER, Convention, Signing

DEMO_DIRECTORY_NAME = "elan-isl-demo"
DEFAULT_GROUPS_PAGE = "groups.html"


@click.command("demo")
@click.argument("folder", metavar="[DIR]", required=False, type=PATH)
@verbose_option
def run_demo(folder: Path | None) -> None:
    """Try it all on a generated corpus, in DIR or a new directory."""
    with show_progress_and_errors() as progress:
        demonstration = elan_isl.demo(folder or _find_unused_demo_directory(), progress=progress)
    print_summary(preparation.format_demonstration(demonstration))


def _find_unused_demo_directory() -> Path:
    suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    directories = (Path(DEMO_DIRECTORY_NAME + suffix) for suffix in suffixes)
    return next(directory for directory in directories if not directory.exists())


@click.command("check")
@files_argument
@tier_option
@context_tier_option
@media_dir_option
@click.option(
    "--preview", "preview_dir", type=PATH, metavar="DIR", help="Save images of the tracked signer and hands there."
)
@click.option("--write-settings", is_flag=True, help="Start an elan-isl.toml beside the files.")
@click.option("--all-variants", is_flag=True, help="List every likely spelling variant.")
@jobs_option
@verbose_option
def run_check(files: tuple[Path, ...], all_variants: bool, **options: Any) -> None:
    """Show how EAF files are understood, and what to fix.

    FILES may be directories or patterns. None of them is changed. For a directory of dictionary clips, it shows the
    gloss in each name.
    """
    with show_progress_and_errors() as progress:
        report = elan_isl.check(files, progress=progress, **options)
    print_summary(preparation.format_check_report(report, all_variants), report.failures)


@click.command("install-plugin")
@click.option("--extensions-dir", type=PATH, metavar="DIR", help='ELAN\'s "extensions" directory. [default: found]')
@click.option("--uninstall", is_flag=True, help="Remove the plugin's files, and nothing else.")
@verbose_option
def run_install_plugin(extensions_dir: Path | None, uninstall: bool) -> None:
    """Add elan-isl to ELAN's Recognizers tab."""
    with show_progress_and_errors() as progress:
        if uninstall:
            lines = preparation.format_uninstallation(elan_isl.uninstall_plugin(extensions_dir))
        else:
            lines = preparation.format_installation(elan_isl.install_plugin(extensions_dir, progress=progress))
    print_summary(lines)


@click.command("segment")
@files_argument
@create_model_option("A model made by train, which knows your own boundaries.")
@create_tier_option(f"The tier to put the spans on; repeat it for each signer or hand. [default: {SIGNS_TIER}]")
@create_enum_option(
    "--signing",
    Signing.AUTO,
    "Running, as in a story, or isolated, with a rest after each sign. [default: found for each video]",
)
@create_enum_option(
    "--convention",
    Convention.AUTO,
    "Spans that touch, or only the stroke of each sign. [default: as in the model or your own spans, else touching]",
)
@media_dir_option
@dry_run_option
@hardware_options
@verbose_option
def run_segment(files: tuple[Path, ...], **options: Any) -> None:
    """Propose a span for each sign in a video.

    FILES are EAFs, videos, directories or patterns. A video gets a new EAF beside it. A span that you have made, moved,
    glossed or deleted stays that way.
    """
    with show_progress_and_errors() as progress:
        report = elan_isl.segment(files, progress=progress, **options)
    lines = videos.format_segmentation_report(
        report, options["model"], options["signing"], options["convention"], options["dry_run"]
    )
    print_summary(lines, report.failures)


@click.command("cluster")
@files_argument
@click.option(
    "--page",
    type=PATH,
    metavar="FILE.html",
    help=f"The page that shows the groups. [default: {DEFAULT_GROUPS_PAGE} beside the corpus, or none in a dry run]",
)
@click.option("--no-page", is_flag=True, help="Write no page.")
@click.option(
    "--likeness",
    type=float,
    default=DEFAULT_SIMILARITY,
    show_default=True,
    metavar="L",
    help="How alike a group must be, from 0 to 1. Higher gives smaller, purer groups.",
)
@create_model_option("Compare signs with this model's network.")
@tier_option
@media_dir_option
@dry_run_option
@hardware_options
@verbose_option
def run_cluster(files: tuple[Path, ...], page: Path | None, no_page: bool, **options: Any) -> None:
    """Group the unglossed spans that look alike.

    The groups run across all FILES, and are named on a tier under yours. Gloss one member of a group, and annotate
    suggests that gloss for the rest.
    """
    from elan_isl.commands.cluster import choose_page_directory

    with show_progress_and_errors() as progress:
        if no_page:
            page = None
        elif page is None and not options["dry_run"]:
            page = choose_page_directory(files) / DEFAULT_GROUPS_PAGE
        report = elan_isl.cluster(files, page=page, progress=progress, **options)
    print_summary(similarity.format_cluster_report(report, options["dry_run"]), report.failures)


@click.command("annotate")
@files_argument
@create_model_option("A model made by train. The files' own glosses are added to it.")
@tier_option
@context_tier_option
@media_dir_option
@video_option
@precision_option
@click.option("--only-empty", is_flag=True, help="Suggest only for spans that have no gloss.")
@click.option("--segment", is_flag=True, help="Find the signs first: in videos and files with no spans, or on --tier.")
@saving_options
@hardware_options
@verbose_option
def run_annotate(files: tuple[Path, ...], **options: Any) -> None:
    """Add tiers of suggested glosses to EAF files.

    FILES may be directories or patterns. It learns from the spans that already have a gloss, and keeps a backup of each
    file that it changes.
    """
    with show_progress_and_errors() as progress:
        report = elan_isl.annotate(files, progress=progress, **options)
    print_summary(suggestions.format_annotation_report(report, options["dry_run"]), report.failures)


@click.command("spell")
@files_argument
@tier_option
@click.option("--words", type=PATH, metavar="FILE", help="Rank these words, one on each line, against the letters.")
@create_model_option("A model made by train-letters. [default: the bundled one]")
@media_dir_option
@video_option
@saving_options
@hardware_options
@verbose_option
def run_spell(files: tuple[Path, ...], **options: Any) -> None:
    """Add a tier of Irish fingerspelling to EAF files.

    It reads each span as letters (d.o.g.), and leaves other signs empty. It needs no glosses, and keeps a backup of
    each file that it changes. J, X and Z move, and cannot be read.
    """
    with show_progress_and_errors() as progress:
        report = elan_isl.spell(files, progress=progress, **options)
    print_summary(suggestions.format_spelling_report(report, options["dry_run"]), report.failures)


@click.command("review")
@files_argument
@create_model_option("A model made by train. [default: the bundled network]")
@tier_option
@context_tier_option
@media_dir_option
@video_option
@click.option("--no-browser", "open_browser", flag_value=False, default=True, help="Only print the page's address.")
@click.option("--port", default=0, metavar="N", help="The port on 127.0.0.1. [default: a free one]")
@hardware_options
@verbose_option
def run_review(files: tuple[Path, ...], **options: Any) -> None:
    """Gloss the empty spans on a page in your browser, mostly with one key each.

    FILES may be directories or patterns. The page is served on this computer only. Each gloss teaches the model at
    once, and is saved into the EAF. Press Ctrl-C to finish.
    """
    with show_progress_and_errors() as progress, interrupt_on_termination():

        def print_address(address: str) -> None:
            progress.close()
            print_summary(review.format_review_address(address))

        summary = elan_isl.review(files, on_ready=print_address, progress=progress, **options)
    print_summary(review.format_review_summary(summary), summary.failures)


@click.command("accept")
@files_argument
@click.option("--reviewed", is_flag=True, help="You read every suggestion: take the untouched ones too.")
@click.option(
    "--reviewed-until",
    "reviewed_until_ms",
    metavar="TIME",
    callback=parse_time_option,
    help="You read the spans that end by this time, such as 00:12:30.500.",
)
@click.option(
    "--min-confidence",
    type=float,
    metavar="P",
    help="Also take unread suggestions of at least this probability (0 to 1), as guesses that are never learned from.",
)
@click.option("--undo", is_flag=True, help="Empty the glosses that accept filled, unless you have changed them.")
@click.option(
    "--from-tier", "from_tiers", multiple=True, metavar="NAME", help="The tier of suggestions, where there are several."
)
@create_tier_option("Fill only this tier; may be repeated.")
@dry_run_option
@verbose_option
def run_accept(files: tuple[Path, ...], **options: Any) -> None:
    """Fill empty spans from the suggestions that you reviewed.

    ELAN does not record what you read, so by default it takes only the suggestions that you changed. It never writes
    over a gloss, and keeps a backup of each file that it changes.
    """
    with show_progress_and_errors() as progress:
        report = elan_isl.accept(files, progress=progress, **options)
    lines = review.format_accept_report(report, options["reviewed_until_ms"], options["undo"], options["dry_run"])
    print_summary(lines, report.failures)


@click.command("clean")
@files_argument
@dry_run_option
@verbose_option
def run_clean(files: tuple[Path, ...], **options: Any) -> None:
    """Remove the tiers of suggestions, candidates, choices and groups.

    It refuses a file that would lose text of yours, and keeps a backup of each file that it changes.
    """
    with show_progress_and_errors() as progress:
        report = elan_isl.clean(files, progress=progress, **options)
    print_summary(review.format_clean_report(report, options["dry_run"]), report.failures)


@click.command("search")
@files_argument
@click.option(
    "--like",
    metavar="FILE@TIME|CLIP",
    help="The span at a time, as in story.eaf@1:05.2, an interval, as in talk.mp4@1:05.2-1:05.8, or a clip.",
)
@click.option(
    "--gloss",
    multiple=True,
    metavar="GLOSS",
    help="Find more of the signs with this gloss or pattern; may be repeated.",
)
@click.option("--other-signers", is_flag=True, help="Leave out the signers of the sign that is searched for.")
@click.option("--spans-only", is_flag=True, help="Leave out the video that has no spans, which is slow to index.")
@result_list_options
@click.option("--write-tier", is_flag=True, help="Also mark the hits on a new tier of their files, to review in ELAN.")
@create_model_option("Use this model's network, and its examples for --gloss.")
@tier_option
@click.option("--like-tier", metavar="NAME", help="The tier of the --like span, if several have one at that time.")
@context_tier_option
@media_dir_option
@hardware_options
@verbose_option
def run_search(files: tuple[Path, ...], like: str | None, **options: Any) -> None:
    """List the signs that look most like a given one.

    FILES may be EAFs, videos, directories or patterns. Video with no spans is searched too. The first search tracks and
    indexes it all. Later ones read only the files that have changed.
    """
    query_path, at_ms, end_ms = parse_like_option(like)
    with show_progress_and_errors() as progress:
        report = elan_isl.search(files, like=query_path, at_ms=at_ms, end_ms=end_ms, progress=progress, **options)
    lines = similarity.format_search_report(report, options["gloss"], options["csv"], options["page"])
    print_summary(lines, report.failures)


@click.command("audit")
@files_argument
@result_list_options
@create_model_option("Also compare with this model's examples.")
@tier_option
@media_dir_option
@hardware_options
@verbose_option
def run_audit(files: tuple[Path, ...], **options: Any) -> None:
    """List the glosses that may be wrong, or be one sign."""
    with show_progress_and_errors() as progress:
        report = elan_isl.audit(files, progress=progress, **options)
    print_summary(similarity.format_audit_report(report, options["csv"], options["page"]), report.failures)


@click.command("keypoints")
@files_argument
@click.option("-o", "--output-dir", type=PATH, required=True, metavar="DIR", help="The directory to write to.")
@tier_option
@media_dir_option
@hardware_options
@verbose_option
def run_keypoints(files: tuple[Path, ...], **options: Any) -> None:
    """Export every frame's keypoints, and a time series for ELAN.

    FILES are EAFs, videos, directories or patterns. Each signer gives NAME.keypoints.npz, with the hands and the body,
    and NAME.wrists.xml, with the wrists' height and speed.
    """
    with show_progress_and_errors() as progress:
        report = elan_isl.export_keypoints(files, progress=progress, **options)
    print_summary(videos.format_export_report(report), report.failures)


@click.command("train")
@files_argument
@click.option("-o", "--output", type=PATH, required=True, metavar="MODEL", help="The model file to write.")
@tier_option
@context_tier_option
@media_dir_option
@click.option("--from", "start_from", type=PATH, metavar="MODEL", help="Retrain this model, keeping what it knew.")
@click.option("--quick", is_flag=True, help="Fit only the classifier. Needs no torch.")
@click.option(
    "--segmenter-minutes",
    default=DEFAULT_SEGMENTER_MINUTES,
    show_default=True,
    metavar="N",
    help="The most video to learn your boundaries from, for segment. 0 leaves that out.",
)
@hardware_options
@experiment_options
@verbose_option
def run_train(files: tuple[Path, ...], **options: Any) -> None:
    """Make a model from your glosses, or from dictionary clips.

    FILES are EAFs, directories or patterns. A directory with videos and no EAF is a dictionary: each video shows one
    sign, and is named by its gloss.
    """
    with show_progress_and_errors() as progress:
        experiment = pop_experiment(options)
        report = elan_isl.train(files, experiment=experiment, progress=progress, **options)
    print_summary(models.format_training_report(report, options["quick"], experiment), report.failures)


@click.command("evaluate")
@files_argument
@create_model_option("Score this model. [default: cross-validate]")
@tier_option
@context_tier_option
@media_dir_option
@precision_option
@click.option("--replay", is_flag=True, help="Learn each span after ranking it, and count the keystrokes saved.")
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
@click.option("--csv", type=PATH, metavar="FILE.csv", help="Also write each span's result as a table.")
@click.option("--report", type=PATH, metavar="FILE.html", help="Also write a page, with confusions and more.")
@hardware_options
@experiment_options
@verbose_option
def run_evaluate(files: tuple[Path, ...], as_json: bool, **options: Any) -> None:
    """Measure how often suggestions match your glosses."""
    with show_progress_and_errors() as progress:
        experiment = pop_experiment(options)
        evaluation = elan_isl.evaluate(files, experiment=experiment, progress=progress, **options)
    if as_json:
        print_summary([models.format_evaluation_json(evaluation)], evaluation.failures)
    else:
        print_summary(models.format_evaluation(evaluation, options["report"], options["csv"]), evaluation.failures)


@click.command("train-letters")
@files_argument
@click.option("-o", "--output", type=PATH, required=True, metavar="MODEL", help="The letter model to write.")
@tier_option
@media_dir_option
@click.option("--from", "start_from", type=PATH, metavar="MODEL", help="Start from this model, not the bundled one.")
@hardware_options
@verbose_option
def run_train_letters(files: tuple[Path, ...], **options: Any) -> None:
    """Retrain the letter model on your own held letters.

    It learns from the spans that are glossed with one letter, as "a." or "A". It needs torch.
    """
    with show_progress_and_errors() as progress:
        report = elan_isl.train_letters(files, progress=progress, **options)
    print_summary(models.format_letter_training_report(report), report.failures)


@click.command("cache")
@click.argument("action", required=False, type=click.Choice(["clear"]), metavar="[clear]")
@verbose_option
def run_cache(action: str | None) -> None:
    """Show where the cache is and its size, or empty it.

    The cache holds keypoints, images of hands and, after a search, glosses, participants and paths. Clearing it loses
    only time.
    """
    with show_progress_and_errors():
        status = elan_isl.clear_cache() if action else elan_isl.get_cache_status()
    print_summary(preparation.format_cache_status(status, is_cleared=bool(action)))


COMMAND_SECTIONS = {
    "Get ready": [run_demo, run_check, run_install_plugin, run_cache],
    "Start from bare video": [run_segment, run_cluster],
    "Suggest and review": [run_review, run_annotate, run_spell, run_accept, run_clean],
    "Look through a corpus": [run_search, run_audit, run_keypoints],
    "Make a model": [run_train, run_evaluate, run_train_letters],
}
"""All commands, under their headings in `--help` and in the command reference."""
