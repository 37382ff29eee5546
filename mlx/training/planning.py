"""From the user's options and the data to a plan."""

from dataclasses import replace

from mlx.base.components import Choice, Component, resolved_function
from mlx.base.distributed import from_all
from mlx.base.errors import require
from mlx.base.hardware import pick_device
from mlx.base.member_names import FEATURES, LABEL_TREE, MAIN_NETWORK
from mlx.heads.base import has_many_labels
from mlx.members.architecture import Architecture
from mlx.members.features import MAIN, MemberRecipe
from mlx.members.folds import labelled_rows
from mlx.members.neural.checkpoints import StoppedRun
from mlx.model.migrations.checkpoints import stored_architecture, stored_choices
from mlx.training import backbones
from mlx.training.default_backbones import climbs_on_images, with_suited_backbones, with_suited_head
from mlx.training.idle_settings import asks_for_fine_tuning
from mlx.training.many_labels import without_network
from mlx.training.member_choices import named_recipes
from mlx.training.options import Options
from mlx.training.plan import Plan, Sizes
from mlx.training.pool_plans import self_taught_alone, with_pool_member
from mlx.training.presets import Best, default_members, members_on_pretrained_vectors
from mlx.training.problem import Problem
from mlx.training.rows import Rows
from mlx.training.warm_start import WarmStart

_USUAL_FOLDS, _MOST_ROWS_FOR_FOLDS = 5, 100_000
_PASSES_WITH_FOLDS = 3  # The work of a run on three folds, in passes of the whole backbone over the rows.


def make_plan(options: Options, rows: Rows, start: WarmStart | None = None, stopped: StoppedRun | None = None) -> Plan:
    """Decide what to train. A `stopped` run keeps what it decided by its hardware."""
    if stopped and stopped.is_outdated:  # Its run took only the answered rows of a pool.
        return _of_labelled_rows(options, rows, start, stopped)
    if not (start and len(start.labels_at_stake(rows.train.truth)) and len(rows.train)) and (
        plan := self_taught_alone(options, rows, start)
    ):
        return plan
    require(len(rows.train), "init= needs labelled rows, as data.train= or data.answers=")
    return with_pool_member(_of_labelled_rows(options, rows, start, stopped), rows)


def _of_labelled_rows(options: Options, rows: Rows, start: WarmStart | None, stopped: StoppedRun | None) -> Plan:
    choices = start.choices(options.components) if start else options.components
    choices = stored_choices(choices, stopped) if stopped and not start else choices
    architecture = Architecture.choose(rows.train.inputs.kinds, **choices)
    architecture = stored_architecture(architecture, stopped) if stopped else architecture
    problem = Problem(rows.train, rows.val, rows.test_rows, architecture, options.settings)
    _check_rule(problem)
    if start:
        start.announce_labels(problem.labels)
    updates = bool(start and not stopped and start.is_updated_by(problem, rows.uses))
    kept = start.labels_to_keep(problem) if start else ()
    if (
        start
        and updates
        and not (kept or options.named_members or options.extra_members or asks_for_fine_tuning(options.explicit_keys))
    ):
        kept = tuple(start.model.labels)
    if start and kept:
        plan = Plan(start.with_rule_of(architecture), options.settings, options.seed, _folds(problem, _USUAL_FOLDS))
        return replace(plan, start=start.model.id, kept_labels=kept, updates=updates)

    if start and not (stopped and stopped.is_outdated):
        options = start.with_shortlist(options)
        _check_rule(problem := replace(problem, settings=options.settings))
    _check_loss(problem)
    members, needs_network = options.named_members, _setting_for_main_network(architecture)
    if start:
        start.check_network(needs_network, named_recipes(members or []))
    needs_network = needs_network or ("init=" if start and start.has_network else None)
    has_network = members is None or MAIN_NETWORK in named_recipes(members)
    require(has_network or not needs_network, f"{needs_network} is for the neural member, which members= leaves out")

    def suited(architecture: Architecture) -> Architecture:
        if start or (stopped and stopped.is_outdated):
            return architecture
        device, stored = pick_device(options.settings.device), stopped.identity if stopped else {}
        return with_suited_backbones(architecture, choices, rows.train.inputs, device, stored)

    is_open = not (needs_network or start or (stopped and not stopped.sizes))
    if is_open and (sparse := without_network(problem, options)):
        return _of_preset(options, replace(problem, architecture=sparse), None, stopped, is_label_tree=True)
    if options.preset_options() or (start and not start.has_default_members):
        is_label_tree = bool(start and not start.has_network and LABEL_TREE in start.recipes)
        plan = _of_preset(options, problem, start, stopped, is_label_tree, bool(needs_network))
        return replace(plan, architecture=suited(plan.architecture))
    architecture = suited(architecture) if start else with_suited_head(suited(architecture), len(problem.labels.names))
    return _by_default(options, replace(problem, architecture=architecture), start, stopped)


def _by_default(options: Options, problem: Problem, start: WarmStart | None, stopped: StoppedRun | None) -> Plan:
    choices = default_members(problem, has_label_tree=bool(start and LABEL_TREE in start.recipes))
    choices += [] if start else members_on_pretrained_vectors(problem)
    recipes = named_recipes([*choices, *options.extra_members])
    plan = Plan(problem.architecture, options.settings, options.seed, _usual_folds(problem, start, stopped), recipes)
    return replace(plan, required=frozenset([MAIN_NETWORK]), start=start.model.id if start else None)


def _of_preset(
    options: Options,
    problem: Problem,
    start: WarmStart | None,
    stopped: StoppedRun | None,
    is_label_tree: bool,
    needs_network: bool = False,
) -> Plan:
    """The plan of `preset=`, of `members=`, of an init model's own members, or of a label tree alone."""
    chosen = options.preset_options()
    preset: Best = chosen.build() if chosen else Best()
    named: dict[str, MemberRecipe] | None = None
    if options.named_members or not chosen:
        alone: list[Choice] = [] if start else [LABEL_TREE]
        named = named_recipes(options.named_members or alone)
    inherited = start.recipes if start and not options.named_members else {}
    if stopped and stopped.sizes:
        sizes = Sizes(**stopped.sizes)
    else:
        sizes = from_all(preset.sizes(problem, None if named is None else inherited | named, needs_network))[0]
        sizes = replace(sizes, label_tree=is_label_tree)
    if not start:
        problem = replace(problem, architecture=preset.main_architecture(problem.architecture, sizes))

    recipes = named_recipes(preset.members(problem, sizes)) if named is None else named
    if start and not start.has_network:
        recipes = {name: recipe for name, recipe in recipes.items() if not recipe.is_main_network}
    recipes = recipes | inherited | named_recipes(options.extra_members)
    features = {
        name: start.architectures(name) if start and name in start.features else preset.features(problem, name, sizes)
        for name in sorted({recipe.features for recipe in recipes.values()} - {MAIN}, key=list(FEATURES).index)
    }
    folds = start.model.folds if start else sizes.folds or (1 if _is_large(problem) else _USUAL_FOLDS)
    return Plan(
        problem.architecture,
        options.settings,
        options.seed,
        _folds(problem, folds),
        recipes,
        features,
        required=frozenset([MAIN_NETWORK] if needs_network else []),
        fallback=named_recipes([MAIN_NETWORK] if named is None and MAIN_NETWORK not in recipes and not start else []),
        passed_over=preset.passed_over(problem, sizes) if named is None else {},
        sizes=sizes,
        start=start.model.id if start else None,
    )


def _usual_folds(problem: Problem, start: WarmStart | None, stopped: StoppedRun | None) -> int:
    if climbs_on_images(problem.architecture) and not _is_large(problem):  # Its folds share most of their work.
        earlier = stopped.identity["trainer.folds"] if stopped else start and start.model.folds
        return _folds(problem, earlier or (3 if problem.has_few_rows and _has_time_for_folds(problem) else 1))
    if not problem.encoder.trains_quickly or _is_large(problem):
        return _folds(problem, 1)
    return _folds(problem, start.model.folds if start and start.model.encoder.trains_quickly else _USUAL_FOLDS)


def _has_time_for_folds(problem: Problem) -> bool:
    """With folds every row is held out, and must be scored however soon training ends."""
    inputs, settings = problem.train.inputs, problem.settings
    reading = backbones.Reading(image_size=problem.architecture.encoder.options["image_size"])
    operations = _PASSES_WITH_FOLDS * len(inputs) * backbones.ladders(inputs, reading)[inputs.kind][1].operations
    speed = backbones.operations_per_second(pick_device(settings.device))
    return not settings.minutes or operations / speed < 60 * settings.minutes


def _is_large(problem: Problem) -> bool:
    return len(problem.train) > _MOST_ROWS_FOR_FOLDS or has_many_labels(len(problem.labels.names))


def _folds(problem: Problem, wanted: int) -> int:
    """The user's number, or else the `wanted` one if there are as many rows or groups."""
    labelled, groups = labelled_rows(problem.train), problem.train.groups
    return problem.settings.folds or min(wanted, len(labelled) if groups is None else len(set(groups[labelled])))


def _setting_for_main_network(architecture: Architecture) -> str | None:
    """A setting that only the main network can honour, if the run has one."""
    head, loss = architecture.head, architecture.loss
    if architecture.decision.build().needs_sets:
        return f"decision={architecture.decision.name}"
    if head.name not in ("linear", "instance") or head.options != Component.of("head", head.name).options:
        return f"head={head.title}"
    if loss and (loss.name, loss.options) != ("bce", Component.of("loss", "bce").options):
        return f"loss={loss.title}"
    return None


def _check_rule(problem: Problem) -> None:
    rule = problem.architecture.decision.build()
    rule.check(problem.labels.names)
    rule.check_listing(bool(problem.shortlist))


def _check_loss(problem: Problem) -> None:
    """Refuse a loss or a monitor that cannot work, before any time goes into it."""
    chosen_loss, is_distribution = problem.architecture.loss, False
    if chosen_loss:
        (loss := chosen_loss.build()).check(problem.labels)
        is_distribution = loss.is_distribution
        reason = "learns shares that add up to 1, which a hierarchy rules out"
        require(not (is_distribution and problem.labels.space.parents), f"loss={chosen_loss.name} {reason}")
    if problem.shortlist:
        reason = f"needs every score of a row, but only {problem.shortlist} are kept; see trainer.shortlist"
        require(not resolved_function(problem.settings.monitor), f"a function as trainer.monitor {reason}")
        require(not (is_distribution and problem.settings.shortlist), f"a loss on distributions {reason}")
