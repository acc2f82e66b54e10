"""Starts the procedure for a checked config."""

from loadstone.config.loading import Loaded
from loadstone.procedures import plans
from loadstone.procedures.audit import audit_scenarios
from loadstone.procedures.command import Command
from loadstone.procedures.profile import profile_model
from loadstone.procedures.run import run_scenarios
from loadstone.procedures.scale import scale_out
from loadstone.procedures.search import search_peak
from loadstone.procedures.submit import submit_runs
from loadstone.procedures.sweep import sweep_load
from loadstone.procedures.tune import tune_engine
from loadstone.supervisor.progress import WATCHER
from loadstone.trial.result import Summary


def start(name: str, loaded: Loaded, *, dry_run: bool) -> Summary:
    command, config = Command(name, loaded, WATCHER.get()), loaded.config
    match name:
        case "run":
            return run_scenarios(command, plans.plan_run(config))
        case "search":
            return search_peak(command, plans.plan_search(config))
        case "sweep":
            return sweep_load(command, plans.plan_sweep(config))
        case "scale":
            return scale_out(command, plans.plan_scale(config))
        case "tune":
            return tune_engine(command, plans.plan_tune(config))
        case "profile":
            return profile_model(command, plans.plan_profile(config))
        case "audit":
            return audit_scenarios(command, plans.plan_audit(config))
        case "submit":
            return submit_runs(command, plans.plan_submit(loaded), dry_run=dry_run)
    raise ValueError(name)
