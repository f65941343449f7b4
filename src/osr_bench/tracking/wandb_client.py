"""Starting and finishing W&B runs without prompts, and with a timeout for an unreachable server."""

import logging
import netrc
import os
import secrets
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import wandb
import xxhash

from osr_bench.utils.scope import call_at_command_end

log = logging.getLogger(__name__)

TIMEOUT = 20  # Seconds, to start a run and again to finish it.
OFFLINE_DURATION = 1800  # Seconds for which a sweep logs offline after a server failure.


def load_global_settings() -> wandb.Settings:
    """Return the settings from the environment and from W&B's settings files."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    settings = wandb.setup().settings
    if not settings.silent:
        _set_silent(settings, True)
        call_at_command_end(partial(_set_silent, settings, False))  # The caller's own runs share them.
    return settings


def _set_silent(settings: wandb.Settings, is_silent: bool) -> None:
    settings.silent = is_silent
    wandb.termsetup(settings, None)


def is_logged_in(settings: wandb.Settings) -> bool:
    """Check the credential sources that the client reads before it prompts. Sends no request."""
    if settings.api_key or settings.identity_token_file:
        return True
    try:  # Private, but only the client knows under which former host names a key may be stored.
        from wandb.sdk.lib.wbauth import read_netrc_auth
    except ImportError:
        with suppress(OSError, netrc.NetrcParseError):
            return bool(
                netrc.netrc(os.environ.get("NETRC")).authenticators(urlsplit(settings.base_url).netloc)
            )
        return False
    return bool(read_netrc_auth(host=settings.base_url))


def _stop_service() -> None:
    """After a failure, W&B's background process has exited, or is still retrying and holds the run's id."""
    with suppress(Exception, SystemExit):  # The client raises either if the process has exited.
        wandb.teardown()


def warn_once(cause: object, consequence: str) -> None:
    log_once(logging.WARNING, f"W&B failed ({' '.join(str(cause).split()) or repr(cause)}). {consequence}")


@cache
def log_once(level: int, message: str) -> None:
    """Log once in a command, because every job of a sweep would log the same message."""
    call_at_command_end(log_once.cache_clear)
    log.log(level, message)


class Client:
    """`state_directory` is shared by all of a sweep's jobs, in any process or machine."""

    def __init__(self, logger: Mapping[str, Any], directory: Path, group: str, state_directory: Path) -> None:
        self.logger, self.directory, self.group = logger, directory, group
        self.outage_file = state_directory / f"{xxhash.xxh3_128_hexdigest(os.fsencode(group))}.offline"
        self.settings = load_global_settings()
        self.sweep_id = self.settings.sweep_id  # Set by `wandb agent`.

    def start_run(
        self, name: str, config: Mapping[str, Any], previous: Mapping[str, Any]
    ) -> wandb.Run | None:
        """`previous` has the `id` of the job's last attempt, and whether that was `online`."""
        mode = self.logger["mode"] or self.settings.mode
        if mode == "disabled":
            return None
        if self.sweep_id and self.group != self.directory.name:
            raise ValueError("an agent's trial is one run, so its command must not have -m")
        if mode == "online" and not is_logged_in(self.settings):
            level = logging.WARNING if self.logger["mode"] else logging.INFO
            log_once(level, "Not logged in to W&B: runs are kept in the job directories, for `wandb sync`.")
        elif mode == "online" and not self._has_recent_outage():
            try:
                # Syncing an offline attempt later would mark the finished run as failed.
                resume_id = previous["id"] if previous.get("online") else None
                run = self._init_run("online", name, config, resume_id)
                log.info(f"W&B run: {run.url}")
                return run
            except Exception as error:
                self._switch_to_offline(error)
                _stop_service()
                load_global_settings()
        return self._init_run("offline", name, config, previous.get("id"))

    def finish_run(self, run: wandb.Run, exit_code: int, is_quiet: bool) -> None:
        try:
            run.finish(exit_code)
        except Exception as error:
            if isinstance(error, TimeoutError) and not run.offline:
                self._switch_to_offline(error)
                return
            if not is_quiet:
                warn_once(error, "The run is incomplete.")
            _stop_service()

    def _init_run(self, mode: Any, name: str, config: Mapping[str, Any], resume_id: str | None) -> wandb.Run:
        return wandb.init(
            # Under an agent, W&B ignores these three.
            entity=self.logger["entity"],
            project=self.logger["project"],
            id=resume_id or secrets.token_hex(5),
            resume="allow" if resume_id else None,
            name=name,
            group=self.logger["group"] or self.sweep_id or self.settings.run_group or self.group,
            job_type=config["approach"],
            tags=self.logger["tags"] or None,
            # W&B's API cannot filter on keys with dots.
            config={**config, "settings": {key.replace(".", "_"): value for key, value in config.items()}},
            dir=self.directory,
            mode=mode,
            reinit="create_new",
            settings=wandb.Settings(
                init_timeout=TIMEOUT,
                finish_timeout=TIMEOUT,
                finish_timeout_raises=True,
                console="off",
                symlink=False,
                save_code=False,
                disable_code=True,
                disable_git=True,
                x_disable_meta=True,
                x_save_requirements=False,
                x_transaction_log_flush_interval=1,  # What a killed job loses.
            ),
        )

    def _switch_to_offline(self, error: Exception) -> None:
        warn_once(error, "Runs are kept in the job directories, for `wandb sync --include-online`.")
        with suppress(OSError):
            self.outage_file.touch()

    def _has_recent_outage(self) -> bool:
        with suppress(OSError):
            return time.time() - self.outage_file.stat().st_mtime < OFFLINE_DURATION
        return False
