"""How to run each coding agent once, with a throw-away home and all that would reach the internet turned off."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness import KEY, run

from wire import MODEL, Json

PROMPT = "Read the diary, then tell me how to get into the cellar."


@dataclass(frozen=True)
class Agent:
    run: Callable[[str, Path, Path], str]
    """From a base URL, a home and a working folder to the final answer."""
    shell_tool: str
    shell_arguments: Callable[[str], Json]
    budget: int
    """Leaves about 7,000 tokens beside the agent's system prompt and tools."""


def program(name: str) -> Path:
    return Path(os.environ["NODE_PATH"], ".bin", name)


def run_pi(url: str, home: Path, folder: Path) -> str:
    provider = {"baseUrl": url, "api": "openai-completions", "apiKey": KEY, "models": [{"id": MODEL}]}
    settings = home / ".pi/agent"
    settings.mkdir(parents=True)
    (settings / "models.json").write_text(json.dumps({"providers": {"weir": provider}}))
    variables = {"HOME": str(home), "PI_OFFLINE": "1", "PI_TELEMETRY": "0", "PI_SKIP_VERSION_CHECK": "1"}
    return run([program("pi"), "--model", f"weir/{MODEL}", "--print", PROMPT], folder, variables)


def run_codex(url: str, home: Path, folder: Path) -> str:
    (home / ".codex").mkdir()
    (home / ".codex/config.toml").write_text(f"""
        model = "{MODEL}"
        model_provider = "weir"
        check_for_update_on_startup = false
        web_search = "disabled"
        analytics.enabled = false
        feedback.enabled = false
        otel.metrics_exporter = "none"

        [features]
        api_key_model_discovery = false
        apps = false
        daemon_auto_start = false
        daemon_updates = false
        plugins = false
        remote_plugin = false
        unbounded_connection_retries = false

        [model_providers.weir]
        name = "weir"
        base_url = "{url}"
        env_key = "OPENAI_API_KEY"
        wire_api = "responses"
        request_max_retries = 0
        stream_max_retries = 0
    """)
    options = ["--strict-config", "--skip-git-repo-check", "--sandbox", "read-only"]
    return run([program("codex"), "exec", *options, PROMPT], folder, {"HOME": str(home), "OPENAI_API_KEY": KEY})


def run_opencode(url: str, home: Path, folder: Path) -> str:
    provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": url, "apiKey": KEY}, "models": {MODEL: {}}}
    config = {
        "provider": {"weir": provider},
        "enabled_providers": ["weir"],
        "model": f"weir/{MODEL}",
        "share": "disabled",
    }
    turned_off = [
        "AUTOUPDATE",
        "MODELS_FETCH",
        "DEFAULT_PLUGINS",
        "LSP_DOWNLOAD",
        "EXTERNAL_SKILLS",
        "AUTOCOMPACT",
        "PRUNE",
    ]
    variables = {f"OPENCODE_DISABLE_{feature}": "1" for feature in turned_off}
    variables |= {"HOME": str(home), "OPENCODE_CONFIG_CONTENT": json.dumps(config), "OPENCODE_PURE": "1"}
    # opencode has no switch for installing its plugin library at start-up.
    variables["npm_config_offline"] = "true"
    return run([program("opencode"), "run", PROMPT], folder, variables)


AGENTS = {
    "pi": Agent(run_pi, "bash", lambda command: {"command": command}, 9_000),
    "codex": Agent(run_codex, "exec_command", lambda command: {"cmd": command, "login": False}, 16_000),
    "opencode": Agent(run_opencode, "bash", lambda command: {"command": command, "description": "Prints text"}, 14_000),
}
